//! Terminal text styles.

use anstyle::{AnsiColor, Style};

pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const SUCCESS: Style = AnsiColor::Green.on_default();
pub(crate) const WARNING: Style = AnsiColor::Yellow.on_default();
pub(crate) const FAILURE: Style = AnsiColor::Red.on_default();

/// Returns the color for a state or outcome name, and no style for other text.
pub(crate) fn get_status_style(status: &str) -> Style {
    match status {
        "done" | "approved" | "unlocked" | "running" => SUCCESS,
        "pending" | "anonymous" | "unknown" | "locked" => WARNING,
        "refused" | "failed" | "quarantined" => FAILURE,
        _ => Style::new(),
    }
}
