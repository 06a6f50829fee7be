//! The audit log: hash-chained, signed, unreadable by its writer, and synced before each action.
//!
//! `docs/formats.md` specifies the files.

mod activity;
mod checkpoint;
mod error;
mod event;
mod format;
mod log;
mod reader;
mod scan;
mod segment;
mod verify;

pub use activity::{ActivityFilter, ActivityJoiner, CallRow, SessionRow, SessionState, list_sessions};
pub use checkpoint::Checkpoint;
pub use error::{Error, Result};
pub use event::*;
pub use log::{Log, SyncReceipt, WriteError};
pub use reader::LogReader;
pub use segment::LogSigner;
pub use verify::{LogTail, VerificationReport, prune_segments, read_head, verify_log};
