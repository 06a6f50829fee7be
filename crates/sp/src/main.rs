//! `sp`: the command-line client of the gateway's API.

mod cli;
mod commands;
mod context;
mod output;
mod plugin_auth;
mod prompt;

use std::{alloc::System, process::ExitCode};

use sealpoint_types::RefusalCode;
use zeroizing_alloc::ZeroAlloc;

/// Zeroes memory on deallocation, so that no library buffer retains a key after the vault locks.
#[global_allocator]
static ALLOCATOR: ZeroAlloc<System> = ZeroAlloc(System);

const EXIT_FAILED: u8 = 1;
const EXIT_REFUSED: u8 = 77;

fn main() -> ExitCode {
    sealpoint_sandbox::run_helper_if_requested();
    cli::Cli::parse_or_exit().run().unwrap_or_else(|error| report_error(&error))
}

fn report_error(error: &anyhow::Error) -> ExitCode {
    let code = error.downcast_ref::<sealpoint_client::Error>().and_then(|error| error.code);
    output::print_error(code, &format!("{error:#}"));
    let is_refusal = matches!(
        code,
        Some(
            RefusalCode::NotOperator
                | RefusalCode::Locked
                | RefusalCode::Quarantined
                | RefusalCode::NotRunning
        )
    );
    ExitCode::from(if is_refusal { EXIT_REFUSED } else { EXIT_FAILED })
}
