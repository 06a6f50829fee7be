//! `sp run`: starts a command whose network traffic goes through the gateway.

use std::{
    env,
    ffi::OsString,
    io::{self, IsTerminal, stderr},
    os::fd::OwnedFd,
    path::PathBuf,
    process::{Command, ExitCode},
};

use anyhow::{Context as _, Result, bail};
use sealpoint_client::Error;
use sealpoint_launcher::{
    HostPattern, Launcher, NetworkOptions, Overlays, SessionCommand, environment,
    sandbox::{self, PathOptions},
    ssh,
    supervise::{self, Termination},
};
use sealpoint_platform as platform;
use sealpoint_policy::{KeyScope, UnlockOptions, VaultState};
use sealpoint_sandbox::{Error as SandboxError, Policy, Snapshot};
use sealpoint_types::{Confinement, RefusalCode};
use tempfile::TempDir;

use super::sandbox::{print_changes, print_limitations};
use crate::{
    context::{Context, harden_process},
    output, prompt,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Let the session use only this key; may be repeated
    #[arg(long, value_name = "NAME")]
    key: Vec<String>,
    /// Leave SSH_AUTH_SOCK set. The agent can then use every key in your ssh-agent, locked or not
    #[arg(long)]
    keep_ssh_agent: bool,
    #[command(flatten)]
    paths: PathOptions,
    /// Limit connections to this host and those of the session's keys; `*.` covers subdomains; may be repeated
    #[arg(long, value_name = "HOST[:PORT]", conflicts_with = "no_sandbox")]
    allow_host: Vec<HostPattern>,
    /// Run the command unconfined, with proxy variables
    #[arg(long, conflicts_with_all = ["sandbox", "allow_write", "allow_read"])]
    no_sandbox: bool,
    /// Use the sandbox on macOS, where it is experimental. On Linux it is the default
    #[arg(long)]
    sandbox: bool,
    /// The command and its arguments, after `--`
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// A command that has started.
struct Session {
    command: SessionCommand,
    /// With the state of the monitored files before the command started.
    sandbox: Option<(Policy, Snapshot)>,
    network_descriptors: Vec<OwnedFd>,
    _overlays: Option<Overlays>,
    _directory: TempDir,
}

pub(crate) fn run(context: &Context, args: Args) -> Result<ExitCode> {
    // Every descendant of the launcher belongs to the session, so the launcher must start without children. It can
    // inherit some from a script that ends in `exec sp run`.
    if supervise::has_children() {
        let mut child_launcher = Command::new(env::current_exe()?);
        child_launcher.args(env::args_os().skip(1));
        let signals = supervise::register_signal_handlers()?;
        let pid = supervise::spawn_unconfined(&mut child_launcher).context("cannot restart `sp run`")?;
        return Ok(propagate_termination(supervise::wait_for_termination(
            pid,
            signals,
            prompt::has_terminal,
        )?));
    }
    harden_process()?;
    platform::raise_descriptor_limit();
    platform::become_subreaper()?;
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let scope = KeyScope((!args.key.is_empty()).then(|| args.key.clone()));
    let launcher = runtime.block_on(attach(context, &scope))?;
    let routing_table = launcher.routing_table().borrow().clone();
    if let Some(unknown) = scope.0.iter().flatten().find(|name| routing_table.find_key(name).is_none()) {
        bail!("there is no key {unknown:?}. See `sp key list`");
    }
    if !launcher.has_subscribers && stderr().is_terminal() {
        output::print_warning(
            "A call that needs a key will wait for approval. Run `sp watch` in another terminal.",
        );
    }

    if environment::has_ignored_proxy(&routing_table) {
        output::print_warning(
            "sp: calls with a key do not follow HTTPS_PROXY, which an agent could set. Use `sp config set upstream-proxy URL`.",
        );
    }

    let signals = supervise::register_signal_handlers()?;
    let runtime_guard = runtime.enter();
    let mut session = match start_session(context, &args, &launcher, &scope)? {
        Ok(session) => session,
        Err(error) => {
            return Ok(propagate_termination(Termination::SpawnFailed {
                program: args.command[0].clone(),
                error,
            }));
        }
    };
    let network_options = NetworkOptions {
        allowlist: args.allow_host,
        network_descriptors: std::mem::take(&mut session.network_descriptors),
        print_notice: output::print_warning,
    };
    let launcher = launcher
        .serve(session.command, network_options)
        .inspect_err(|_| drop(sealpoint_sandbox::kill_descendants()))
        .context("cannot serve the sandbox's network")?;
    drop(runtime_guard);
    let termination = supervise::wait_for_termination(session.command.pid, signals, prompt::has_terminal);
    if let Some((policy, snapshot)) = &session.sandbox {
        // First, so that nothing changes a file after the report.
        if let Err(error) = sealpoint_sandbox::kill_descendants() {
            output::print_warning(&format!("sp: cannot end the session's remaining processes: {error}"));
        }
        print_changes(&snapshot.list_changes(policy));
    }
    runtime.block_on(launcher.finish());
    runtime.shutdown_background();
    drop(session);
    Ok(propagate_termination(termination?))
}

/// Uses the first mechanism that the system offers. The inner error is that of executing the command.
fn start_session(
    context: &Context,
    args: &Args,
    launcher: &Launcher,
    scope: &KeyScope,
) -> Result<io::Result<Session>> {
    let is_sandboxed =
        args.sandbox || !args.allow_host.is_empty() || sealpoint_sandbox::IS_DEFAULT && !args.no_sandbox;
    let mechanisms = if is_sandboxed { sealpoint_sandbox::MECHANISMS } else { &[Confinement::None] };
    let mut fallback_reasons = Vec::new();
    for &confinement in mechanisms {
        match start_command(context, args, launcher, scope, confinement, &fallback_reasons)? {
            Ok(session) => return Ok(Ok(session)),
            Err(SandboxError::Unavailable(reason)) => fallback_reasons.push(reason),
            Err(SandboxError::Exec(error)) => return Ok(Err(error)),
            Err(error) => bail!("{error}. `--no-sandbox` runs the command unconfined"),
        }
    }
    bail!(
        "no sandbox is available, so the command was not started: {}. `--no-sandbox` runs it unconfined",
        fallback_reasons.join("; ")
    )
}

fn start_command(
    context: &Context,
    args: &Args,
    launcher: &Launcher,
    scope: &KeyScope,
    confinement: Confinement,
    fallback_reasons: &[String],
) -> Result<Result<Session, SandboxError>> {
    let (state_directory, routing_table) =
        (context.find_state_directory()?, launcher.routing_table().borrow().clone());
    let directory = tempfile::Builder::new()
        .prefix("sealpoint-")
        .tempdir()
        .context("cannot create the session directory")?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    environment::configure_command(&mut command, launcher, &routing_table, scope, directory.path())?;
    ssh::install_shims(
        &mut command,
        &state_directory,
        launcher.routing_table(),
        directory.path(),
        args.keep_ssh_agent,
    )?;
    sealpoint_launcher::aws_shim::install_shim(&mut command, &routing_table, directory.path())?;
    if confinement == Confinement::None {
        let pid = supervise::spawn_unconfined(&mut command).map_err(SandboxError::Exec);
        return Ok(pid.map(|pid| Session {
            command: SessionCommand { pid, confinement },
            sandbox: None,
            network_descriptors: Vec::new(),
            _overlays: None,
            _directory: directory,
        }));
    }

    let mut options = args.paths.to_policy_options(&state_directory)?;
    options.passphrase_files.extend(context.passphrase_file.iter().flat_map(std::path::absolute));
    // Write access to a socket is what permits connecting to it.
    let ssh_agent =
        env::var_os("SSH_AUTH_SOCK").map(PathBuf::from).filter(|path| args.keep_ssh_agent && path.exists());
    options.allow_write.extend(ssh_agent);
    let mut policy =
        sandbox::prepare_session(&mut command, confinement, options, &routing_table, directory.path())?;
    let overlays =
        (confinement == Confinement::Namespaces).then(|| launcher.create_overlays(directory.path()));
    let overlays = overlays.transpose().context("cannot write the sandbox's CA bundles and settings")?;
    if let Some(overlays) = &overlays {
        environment::remove_proxy_variables(&mut command);
        overlays.mounts.iter().for_each(|(path, source)| policy.add_overlay(path, source));
    } else if !args.allow_host.is_empty() {
        policy.restrict_tcp(launcher.port);
    }
    let snapshot = Snapshot::capture(&policy);
    // Before the command takes over the terminal.
    print_limitations(confinement, &policy, fallback_reasons);
    Ok(sealpoint_sandbox::spawn(confinement, &policy, &command).map(|sandboxed| Session {
        command: SessionCommand { pid: sandboxed.child.id(), confinement },
        sandbox: Some((policy, snapshot)),
        network_descriptors: sandboxed.network_descriptors,
        _overlays: overlays,
        _directory: directory,
    }))
}

pub(crate) async fn run_ssh_shim(shim: ssh::Shim) -> ExitCode {
    let Err(error) = shim.exec_ssh().await;
    report_ssh_error(&error)
}

pub(crate) async fn run_ssh_proxy(proxy: ssh::Proxy) -> ExitCode {
    proxy.pass_connection().await.map_or_else(|error| report_ssh_error(&error), |()| ExitCode::SUCCESS)
}

/// Prints a refusal in the gateway's format: `sp: CODE: message`.
fn report_ssh_error(error: &anyhow::Error) -> ExitCode {
    output::print_error(None, &format!("{error:#}"));
    sealpoint_ssh::REFUSAL_EXIT_STATUS.into()
}

fn propagate_termination(termination: Termination) -> ExitCode {
    if let Termination::SpawnFailed { program, error } = &termination {
        output::print_error(None, &format!("cannot run {}: {error}", program.display()));
    }
    termination.propagate()
}

async fn attach(context: &Context, scope: &KeyScope) -> Result<Launcher> {
    let state_directory = context.find_state_directory()?;
    let refusal = match Launcher::attach(&state_directory, scope.clone()).await {
        Ok(launcher) if launcher.vault.is_unlocked() => return Ok(launcher),
        Ok(launcher) if launcher.vault == VaultState::Quarantined => {
            return Err(Error::refused(
                RefusalCode::Quarantined,
                "the vault is quarantined. See `sp audit verify`",
            )
            .into());
        }
        Ok(_) => Error::refused(
            RefusalCode::Locked,
            "the vault is locked, so the command was not started. Run `sp unlock` first",
        ),
        Err(error)
            if error.code == Some(RefusalCode::NotRunning) && state_directory.vault_path().exists() =>
        {
            Error::refused(
                RefusalCode::NotRunning,
                "the vault is locked and no gateway is running, so the command was not started. Run `sp up` first",
            )
        }
        Err(error) => return Err(error.into()),
    };
    if !prompt::has_terminal()
        || !(context.yes || prompt::ask_yes_no("The Sealpoint vault is locked. Unlock it?", true)?)
    {
        return Err(refusal.into());
    }
    context.authenticate()?.unlock(UnlockOptions::default()).await?;
    Ok(Launcher::attach(&state_directory, scope.clone()).await?)
}
