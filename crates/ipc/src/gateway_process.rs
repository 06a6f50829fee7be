//! Finds the gateway's process without using its socket.

use sealpoint_platform::{Process, find_processes_by_arguments};

use crate::{messages::GATEWAY_COMMAND, state_directory::StateDirectory};

pub fn list_gateway_processes(state_directory: &StateDirectory) -> Vec<Process> {
    find_processes_by_arguments(&[GATEWAY_COMMAND.as_ref(), state_directory.path().as_os_str()])
}
