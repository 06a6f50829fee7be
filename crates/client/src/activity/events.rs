//! Descriptions of the events that are not calls.

use sealpoint_audit::{Event, LockCause};
use sealpoint_types::ScreenState;

use crate::text::{format_local_time, format_sentence};

/// The result is not escaped.
pub fn describe_event(event: &Event) -> String {
    match event {
        Event::Started { version, .. } => format!("The gateway started (version {version})"),
        Event::Stopped => "The gateway stopped".into(),
        Event::Recovered { .. } => "The gateway before this one ended without closing the log".into(),
        Event::Unlocked { until, .. } => format!("Unlocked until {}", format_local_time(*until)),
        Event::Locked { cause } => format!(
            "Locked {}",
            match cause {
                LockCause::Command => "on request",
                LockCause::Timer => "by the timer",
                LockCause::Screen => "with the screen",
                LockCause::Sleep => "for sleep",
                LockCause::WrongPin => "after three wrong PINs",
                LockCause::Stop => "to stop",
            }
        ),
        Event::Quarantined { reason } => format!("Quarantined: {reason}"),
        Event::QuarantineAccepted { reason } => format!("You accepted that {reason}"),
        Event::Screen { state: ScreenState::Locked } => "The screen locked".into(),
        Event::Screen { state: ScreenState::Unlocked } => "The screen is unlocked".into(),
        Event::Screen { state: ScreenState::Unwatched } => "The screen lock cannot be monitored".into(),
        Event::Sleep => "The machine went to sleep".into(),
        Event::Wake => "The machine woke".into(),
        Event::Changed { description } => format_sentence(description).trim_end_matches('.').into(),
        Event::ChangeFailed { reason } => format!("The change before this was not saved: {reason}"),
        Event::Pruned { first_kept } => format!("Segments before number {first_kept} were pruned"),
        Event::WrongPin => "A wrong PIN was given".into(),
        Event::RefusalsSuppressed { refusals } => {
            format!("{refusals} more refusals were omitted by rate limiting")
        }
        Event::Lost { records } => format!("{records} records were lost while the disk was failing"),
        Event::Unknown(fields) => format!("An event from a newer version: {}", serde_json::json!(fields)),
        other => serde_json::json!(other)["event"].as_str().unwrap_or_default().replace('_', " "),
    }
}
