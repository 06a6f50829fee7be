//! The drill: runs the experiments in `plan` against a real gateway, checks each outcome at a recording
//! server, and writes the evidence to a directory.

mod agent;
mod call;
mod containment;
mod evaluation;
mod https;
mod keys;
mod plan;
mod recording;
mod report;
mod runner;
mod test_gateway;
mod timeouts;
mod ui;

use std::{path::Path, sync::Arc};

pub use agent::{AGENT_COMMAND, run_agent};
use anyhow::{Result, ensure};
pub use call::Route;
pub use containment::{PROBE_COMMAND, run_probe};
pub use plan::EXPERIMENTS;
pub use recording::{RecordedRequest, RecordingServer, Ticket};
pub use report::{Report, StepReport, StepStatus};
pub use test_gateway::LiveOptions;
use tokio::signal::unix::{SignalKind, signal};
pub use ui::DrillUi;

use crate::{
    recording::RecordingServerHandle, report::OutputDirectory, runner::Runner, test_gateway::TestGateway,
};

/// Runs the drill and writes its evidence to `output_path`, even if it fails or is interrupted.
///
/// Without `live`, the process enters a private network namespace, so it must be single-threaded.
pub async fn run(live: Option<LiveOptions>, output_path: &Path, ui: Arc<dyn DrillUi>) -> Result<Report> {
    let private_network = live.is_none() && sealpoint_platform::enter_private_network().is_ok();
    let mut signals =
        [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?];
    let output_directory = OutputDirectory::open(output_path)?;
    let paused_report = live
        .as_ref()
        .filter(|live| live.resume)
        .map(|_| output_directory.read_paused_report())
        .transpose()?;
    let recording_server = match live.as_ref().and_then(|live| live.ticket.clone()) {
        Some(ticket) => RecordingServerHandle::from_ticket(ticket),
        None => RecordingServerHandle::start_local().await?,
    };
    ensure!(
        paused_report.as_ref().is_none_or(|report| report.uses_remote_server == recording_server.is_remote()),
        "resume with the original recording server: pass --witness only if the paused drill used it"
    );
    let temp_directory = test_gateway::create_temp_directory()?;
    let gateway = match live {
        Some(live) => {
            TestGateway::from_live_options(live, paused_report.as_ref().map(|report| report.records_before))?
        }
        None => TestGateway::create_temporary(temp_directory.path()).await?,
    };
    let report = paused_report.unwrap_or_else(|| Report::new(&gateway, &recording_server, private_network));
    let mut runner =
        Runner::set_up(gateway, recording_server, temp_directory, output_directory, report, ui).await?;
    let [interrupt, terminate, hangup] = &mut signals;
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        _ = hangup.recv() => {}
        () = runner.run_plan() => {}
    }
    runner.tear_down().await
}
