//! Queries of the audit log: calls, sessions and other events.

mod calls;
mod events;
mod log;
mod pages;
mod time;

pub use calls::{CallFollower, CallListing, read_calls};
pub use events::describe_event;
pub use log::AuditLog;
pub use pages::{Cursor, LogPage, LogRow, read_activity_page, read_recent_sessions};
pub use time::parse_time;
