//! Sealpoint's operating system interface.
//!
//! The top-level modules contain the public API and the portable logic. `linux` and `macos` implement the
//! same internal API, imported as `os`.

mod behavior;
mod client_user;
mod clock;
mod connection;
mod descriptors;
mod desktop;
mod desktop_monitor;
mod executable;
mod identity;
mod limits;
mod network;
mod notify;
mod own_process;
mod pid;
mod port_claim;
mod process;
mod process_tree;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod os;

pub use behavior::{
    FULL_BACKLOG_REFUSES_CONNECTIONS, GO_USES_SYSTEM_VERIFIER, REPORTS_SIGNAL_CAUSE,
    TERMINAL_STARTS_LOGIN_SHELL,
};
pub use client_user::ClientUserVerifier;
pub use clock::{suspended_time, uptime};
pub use descriptors::{RETAINS_IN_FLIGHT_DESCRIPTORS, receive_with_descriptors, send_with_descriptor};
pub use desktop::event::{DesktopEvent, SleepInhibitor};
pub use desktop_monitor::{DESKTOP_VARIABLES, run_main_loop, watch_desktop};
pub use executable::script::find_script_argument;
pub use executable::signer::{PackageManager, Signer};
pub use identity::{Ancestor, Identity};
pub use limits::raise_descriptor_limit;
pub use network::{count_unacknowledged_bytes, enter_private_network, set_packet_drop};
pub use notify::{MAY_HAVE_TOUCH_ID, Notification, open_in_browser};
pub use own_process::{
    become_subreaper, configure_child_process, detach_from_terminal, harden_process, is_session_leader,
    is_signal_ignored, is_terminal_foreground,
};
pub use port_claim::{PortClaim, PortOwner, claim_port, is_port_claimed};
pub use process::{Image, Process, find_processes_by_arguments};
pub use process_tree::ProcessTree;
