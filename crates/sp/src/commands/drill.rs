//! `sp drill` and `sp witness`.

use std::{
    ffi::OsString,
    net::IpAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use jiff::ZonedDateTime;
use sealpoint_client::text::{escape_control_chars, format_local_time};
use sealpoint_drill::{
    AGENT_COMMAND, DrillUi, EXPERIMENTS, LiveOptions, RecordedRequest, RecordingServer, Report, StepReport,
    StepStatus, Ticket,
};
use sealpoint_vault::parse_duration;
use serde_json::json;

use crate::{
    context::Context,
    output::{self, BOLD, DIM, FAILURE, SUCCESS, WARNING},
    prompt,
};

const DEFAULT_WAIT: &str = "10s";

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Test that the gateway enforces its policy, and write a report for a reviewer
    Drill(DrillArgs),
    /// Run only the drill's recording servers, for a live drill on another machine
    Witness(WitnessArgs),
    #[command(name = AGENT_COMMAND, hide = true)]
    Agent { command: Vec<OsString> },
    #[command(name = sealpoint_drill::PROBE_COMMAND, hide = true)]
    Probe { probe: String },
}

#[derive(clap::Args)]
pub(crate) struct DrillArgs {
    /// The output directory for report.html, report.json and audit/ [default: sealpoint-drill-DATE-TIME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Test your own gateway and real screen lock instead of a temporary gateway and a simulated screen
    #[arg(long)]
    live: bool,
    /// How long the screen stays locked before the agents call (such as 30s or 1h)
    #[arg(long, requires = "live", value_name = "TIME", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Use the `sp witness` server that printed this ticket instead of a local one
    #[arg(long, requires = "live", value_name = "TICKET")]
    witness: Option<Ticket>,
    /// Resume the drill in --out after restarting the machine
    #[arg(long, requires_all = ["live", "out"])]
    resume: bool,
}

#[derive(clap::Args)]
pub(crate) struct WitnessArgs {
    /// The name or address by which the gateway reaches this machine
    #[arg(long, default_value = "127.0.0.1")]
    host: String,
    /// The address to listen on, if different from --host
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<IpAddr>,
    /// 0 picks a free port
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    https_port: u16,
    /// 0 picks a free port
    #[arg(long, value_name = "PORT", default_value_t = 0)]
    ssh_port: u16,
}

struct TerminalReporter {
    json: bool,
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Drill(args) => run_drill(context, args).await,
            Self::Witness(args) => run_recording_server(context, args).await,
            Self::Probe { probe } => sealpoint_drill::run_probe(&probe).await.map(|()| ExitCode::SUCCESS),
            Self::Agent { command } => sealpoint_drill::run_agent(&command).await.map(|()| ExitCode::SUCCESS),
        }
    }
}

async fn run_drill(context: &Context, args: DrillArgs) -> Result<ExitCode> {
    let default_directory =
        || ZonedDateTime::now().strftime("sealpoint-drill-%Y%m%d-%H%M%S").to_string().into();
    let (out, reporter) =
        (args.out.clone().unwrap_or_else(default_directory), TerminalReporter { json: context.json });
    let live = if args.live {
        Some(prepare_live(context, args)?)
    } else {
        reporter.print_text(
            "Testing a temporary vault and gateway; yours are not modified. Four agents run each step:",
        );
        reporter.print_text(
            "HTTP and SSH, each through MCP and through `sp run`. A server records what it receives.",
        );
        None
    };
    let report = sealpoint_drill::run(live, &out, Arc::new(reporter)).await?;
    let summary = json!({
        "passed": report.passed, "finished": report.finished, "claim": report.claim, "policy": report.policy,
        "real": report.real, "simulated": report.simulated, "out": out.to_string_lossy(),
    });
    print_progress(&if context.json { summary.to_string() } else { format_conclusion(&report, &out) });
    let is_success = report.passed || report.paused.is_some() && report.count_steps(StepStatus::Failed) == 0;
    Ok(if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn prepare_live(context: &Context, args: DrillArgs) -> Result<LiveOptions> {
    let operator = context.authenticate()?;
    ensure!(
        prompt::has_terminal(),
        "a live drill requires an operator at a terminal. `sp drill` without --live runs unattended"
    );
    if !args.resume {
        output::print_warning(
            "This locks, unlocks and restarts your gateway, which disconnects any agent that is using it.",
        );
        output::print_warning(
            "It adds temporary keys, and leaves the vault locked. Have `sp watch` open in another terminal.",
        );
        context.confirm("Start the live drill?")?;
    }
    let mut wait = args.wait.or(args.resume.then_some(Duration::ZERO));
    while wait.is_none() {
        let input = prompt::read_input(&format!(
            "How long should the screen stay locked before the calls? [{DEFAULT_WAIT}]"
        ))?;
        let time = parse_duration(if input.is_empty() { DEFAULT_WAIT } else { &input });
        wait = time.inspect_err(|error| output::print_warning(&output::format_sentence(error))).ok();
    }
    let (state_directory, wait) = (context.find_state_directory()?, wait.unwrap_or_default());
    Ok(LiveOptions {
        state_directory,
        operator_client: operator,
        screen_lock_duration: wait,
        ticket: args.witness,
        resume: args.resume,
    })
}

fn format_conclusion(report: &Report, out: &Path) -> String {
    let (directory, report_path) = (
        escape_control_chars(&out.to_string_lossy()),
        escape_control_chars(&out.join("report.html").to_string_lossy()),
    );
    if report.paused.is_some() {
        return format!(
            "\nPaused. Restart the machine, and before you unlock the vault, run here:\n\n    \
             {BOLD}sp drill --live --resume --out '{}'{}{BOLD:#}",
            directory.replace('\'', r"'\''"),
            if report.uses_remote_server { " --witness TICKET" } else { "" }
        );
    }
    let style = if report.passed { SUCCESS } else { FAILURE };
    let simulated = if report.simulated.is_empty() { "nothing".into() } else { report.simulated.join("; ") };
    let lines = [
        ("Claim", report.claim.clone()),
        ("Policy", report.policy.replace(". ", ".\n           ")),
        ("Real", report.real.join("; ")),
        ("Simulated", simulated),
        ("Evidence", report_path),
    ];
    let lines = lines.map(|(label, text)| format!("{BOLD}{label:11}{BOLD:#}{text}")).join("\n");
    format!("\n{style}{}.{style:#}\n\n{lines}", report.format_step_counts())
}

async fn run_recording_server(context: &Context, args: WitnessArgs) -> Result<ExitCode> {
    let as_json = context.json;
    let print_request = move |request: &RecordedRequest| match as_json {
        true => output::print_json(request),
        false => output::print_line(&format!(
            "{DIM}{}{DIM:#}  {}",
            format_local_time(request.time),
            escape_control_chars(&request.describe())
        )),
    };
    let server =
        RecordingServer::start(&args.host, args.listen, [args.https_port, args.ssh_port], print_request)
            .await?;
    let ticket @ Ticket { host, https_port, ssh_port, .. } = server.ticket();
    context.print_result(
        format!(
            "The recording server is at {host}: HTTPS on port {https_port}, SSH on port {ssh_port}. It runs no command.\n\
             On the machine to be tested, run:\n\nsp drill --live --witness {ticket}\n\n\
             Received requests are listed here. Ctrl-C stops the server."
        ),
        json!({"host": host, "https_port": https_port, "ssh_port": ssh_port, "ticket": ticket.to_string()}),
    );
    tokio::signal::ctrl_c().await?;
    Ok(ExitCode::SUCCESS)
}

impl TerminalReporter {
    fn print_text(&self, line: &str) {
        if !self.json {
            print_progress(line);
        }
    }
}

impl DrillUi for TerminalReporter {
    fn on_experiment_start(&self, number: usize) {
        self.print_text(&format!("\n{BOLD}{number}. {}{BOLD:#}", EXPERIMENTS[number - 1]));
    }

    fn on_step_end(&self, step: &StepReport) {
        if self.json {
            return print_progress(&json!(step).to_string());
        }
        let (style, notes) = match step.status {
            StepStatus::Passed => (SUCCESS, &[][..]),
            StepStatus::Failed => (FAILURE, &step.problems[..]),
            StepStatus::NotTested => (WARNING, &step.notes[..]),
        };
        let StepReport { id, title, expected, .. } = step;
        let id = id.split('-').next().unwrap_or(id);
        self.print_text(&format!(
            "  {style}{:11}{style:#}{id}  {title}{DIM}: {expected}{DIM:#}",
            step.status.as_str()
        ));
        notes.iter().for_each(|note| self.print_text(&format!("{:18}{style}{note}{style:#}", "")));
    }

    fn show_instruction(&self, instruction: &str) {
        output::print_warning(&format!("  > {instruction}"));
    }

    fn confirm(&self, question: &str, default: bool) -> Result<bool> {
        prompt::ask_yes_no(&format!("  > {question}"), default)
    }
}

/// Ignores write errors, unlike `output::print_line`: after a broken pipe the drill must still clean up and return its
/// exit status.
fn print_progress(line: &str) {
    let _ = std::io::Write::write_all(&mut anstream::stdout(), format!("{line}\n").as_bytes());
}
