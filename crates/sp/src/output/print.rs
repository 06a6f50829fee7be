//! Writes lines, JSON and diagnostics to standard output and standard error.

use std::io::Write;

use sealpoint_client::text::{escape_control_chars, is_visible};
use sealpoint_types::RefusalCode;
use serde::Serialize;

use super::style::{FAILURE, WARNING};

/// Text from an agent or a target must first be escaped with [`escape_control_chars`].
pub(crate) fn print_line(text: &str) {
    match writeln!(anstream::stdout(), "{text}") {
        Ok(()) => {}
        // The reader, such as `head`, closed the pipe.
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
        Err(error) => {
            print_error(None, &format!("cannot write the output: {error}"));
            std::process::exit(1)
        }
    }
}

pub(crate) fn print_json(object: &impl Serialize) {
    let json = serde_json::to_string(object).expect("output has string keys");
    // JSON allows direction marks and 8-bit controls unescaped, and a terminal would act on them.
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_visible(c) {
            escaped.push(c);
        } else {
            escaped.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        }
    }
    print_line(&escaped);
}

pub(crate) fn print_warning(text: &str) {
    let _ = writeln!(anstream::stderr(), "{WARNING}{}{WARNING:#}", escape_control_chars(text));
}

pub(crate) fn print_error(code: Option<RefusalCode>, message: &str) {
    let code = code.map(|code| format!(" {code}:")).unwrap_or_default();
    let message: Vec<_> = message.lines().map(escape_control_chars).collect();
    let _ = writeln!(anstream::stderr(), "{FAILURE}sp:{code}{FAILURE:#} {}", message.join("\n    "));
}

/// Clears the screen and the scrollback.
pub(crate) fn clear_screen() -> std::io::Result<()> {
    use crossterm::terminal::{Clear, ClearType};
    crossterm::execute!(
        std::io::stdout(),
        Clear(ClearType::All),
        Clear(ClearType::Purge),
        crossterm::cursor::MoveTo(0, 0)
    )
}
