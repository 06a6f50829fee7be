//! Integration tests against the real kernel and real programs.

#![allow(clippy::unwrap_used, reason = "test helpers may panic")]

mod descriptors;
mod identity;
mod own_process;
mod process;
mod process_tree;
mod support;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
