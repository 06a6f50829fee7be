//! Gateway startup, background tasks and shutdown.

use std::{
    fs, io,
    os::{
        fd::AsFd,
        unix::fs::{DirBuilderExt, MetadataExt},
    },
    sync::Arc,
    time::Duration,
};

use sealpoint_audit::{Event, LockCause};
use sealpoint_ipc::{
    Error, IpcConnection, Result, StateDirectory,
    messages::{StartupMode, StartupRequest},
};
use sealpoint_platform as platform;
use sealpoint_policy::{ClockReading, PolicyEngine};
use sealpoint_storage::StorageWriter;
use tokio::{
    net::UnixListener,
    signal::unix::{SignalKind, signal},
    sync::Semaphore,
    task::LocalSet,
    time::MissedTickBehavior,
};
use tokio_util::sync::CancellationToken;

use crate::{
    blocking::{run_blocking, wipe_stack},
    connections::{self, SocketKind},
    desktop,
    diagnostics::{DiagnosticLog, report_error, report_io_error},
    gateway::{DISK_TIMEOUT, Gateway, MAX_CALL_BYTES, MAX_CONNECTIONS},
    vault_manager::VaultManager,
};

const TICK_INTERVAL: Duration = Duration::from_millis(250);
/// Less than the time for which `sp stop` waits before it kills the gateway.
const TOKEN_RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(60);
/// Runs the gateway. Standard input must be a socket to the process that started it.
pub fn run(state_directory: &StateDirectory) -> Result<()> {
    let diagnostic_log = DiagnosticLog::install(state_directory.diagnostic_log_path())
        .map_err(|error| Error::failed(format!("cannot start the diagnostic log: {error}")))?;
    let result = run_event_loop(state_directory).inspect_err(|error| report_error("gateway", error));
    diagnostic_log.flush();
    result
}

fn run_event_loop(state_directory: &StateDirectory) -> Result<()> {
    platform::raise_descriptor_limit();
    let parent_connection = io::stdin().as_fd().try_clone_to_owned()?;
    // Leave cores for the audit writer and the clients.
    let workers = std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .on_thread_park(wipe_stack)
        .enable_all()
        .build()?;
    let result = LocalSet::new().block_on(&runtime, async {
        let mut parent_connection = IpcConnection::from_std(parent_connection.into())?;
        let startup_request: StartupRequest = parent_connection
            .receive()
            .await
            .map_err(|_| Error::failed("the gateway is started by `sp up`, `sp unlock` or `sp serve`"))?;
        let mode = startup_request.mode;
        let started = Gateway::start(state_directory, startup_request).await;
        let startup_result =
            started.as_ref().map_err(Error::clone).and_then(|started| started.unlock_result.clone());
        if mode == StartupMode::Foreground && started.is_ok() {
            let state = startup_result
                .as_ref()
                .map_or_else(|error| format!("but {error}"), |()| "and the vault is unlocked".into());
            eprintln!("The gateway is running (pid {}), {state}. Ctrl-C stops it.", std::process::id());
        }
        if let Err(error) = &startup_result {
            report_error("startup", error);
        }
        report_io_error("startup response", parent_connection.send(&startup_result).await);
        started?.serve((mode == StartupMode::Simulated).then_some(parent_connection)).await
    });
    // A thread may be blocked on a stalled disk.
    runtime.shutdown_background();
    result
}

struct StartedGateway {
    gateway: Arc<Gateway>,
    listener: UnixListener,
    agent_listener: UnixListener,
    signals: [tokio::signal::unix::Signal; 3],
    /// The gateway keeps running if the unlock fails, so that it can refuse and log agents' calls.
    unlock_result: Result<()>,
}

impl Gateway {
    async fn start(
        state_directory: &StateDirectory,
        StartupRequest { data_key, options, mode }: StartupRequest,
    ) -> Result<StartedGateway> {
        if mode == StartupMode::Background {
            platform::detach_from_terminal()?;
        }
        let signals = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ];
        let lock_file = state_directory.try_lock()?.ok_or_else(|| {
            Error::refused(
                sealpoint_types::RefusalCode::Busy,
                "another gateway is using this SP_HOME. See `sp status`",
            )
        })?;
        let event = Event::Started { pid: std::process::id(), version: env!("CARGO_PKG_VERSION").into() };
        let (storage, vault) = run_blocking({
            let state_directory = state_directory.clone();
            move || StorageWriter::open(&state_directory, lock_file, data_key, Some(&event))
        })
        .await?;
        // This process holds the write lock, so an existing socket is stale.
        remove_socket(state_directory);
        let listener = UnixListener::bind(state_directory.socket_path()).map_err(|error| {
            let mapped_error = state_directory.map_io_error(&error);
            report_io_error("socket bind", Err(error));
            mapped_error
        })?;
        let agent_listener =
            bind_agent_socket(state_directory).map_err(|error| state_directory.map_io_error(&error))?;

        let log = storage.log.clone();
        let policy = PolicyEngine::new(log.clone(), || ClockReading {
            uptime: platform::uptime(),
            suspended: platform::suspended_time(),
        });
        let gateway = Arc::new(Self {
            state_directory: state_directory.clone(),
            socket_inode: fs::metadata(state_directory.socket_path())?.ino(),
            vault_manager: Arc::new(VaultManager::new(
                state_directory.clone(),
                policy.clone(),
                storage,
                &vault,
            )),
            policy,
            log,
            registry: Arc::default(),
            connections: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            call_bytes: Semaphore::new(MAX_CALL_BYTES),
            subscribers: Arc::default(),
            ssh_clients: Default::default(),
            shutdown: CancellationToken::new(),
        });
        match mode {
            StartupMode::Simulated => gateway.policy.set_screen_state(sealpoint_types::ScreenState::Unlocked),
            _ => desktop::monitor_desktop(&gateway).await,
        }
        let unlock_result = gateway
            .with_vault_manager(move |vault_manager| vault_manager.unlock_verified(vault, &options))
            .await;
        Ok(StartedGateway { gateway, listener, agent_listener, signals, unlock_result })
    }

    fn owns_socket(&self) -> bool {
        fs::metadata(self.state_directory.socket_path()).is_ok_and(|socket| socket.ino() == self.socket_inode)
    }

    /// Exiting earlier would lose a refresh token that its provider has already rotated.
    async fn wait_for_token_responses(&self) {
        let deadline = tokio::time::Instant::now() + TOKEN_RESPONSE_TIMEOUT;
        while self.policy.is_awaiting_token_response() && tokio::time::Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Runs periodic expiry and cleanup.
    async fn run_maintenance(self: Arc<Self>) {
        let mut ticks = tokio::time::interval(TICK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // Stop if the socket is unlinked or replaced, because lock requests could not arrive.
        while self.owns_socket() {
            ticks.tick().await;
            self.policy.tick();
            self.registry.remove_stale(&self.policy);
        }
        if !self.shutdown.is_cancelled() {
            tracing::warn!("stopping: the socket was removed or replaced");
        }
        self.shutdown.cancel();
    }

    /// Persists policy state to the vault periodically, after a lock and after a token refresh.
    async fn run_persistence(self: Arc<Self>) {
        let (mut changes, mut checkpoint_timer) =
            (self.policy.subscribe(), tokio::time::interval(CHECKPOINT_INTERVAL));
        checkpoint_timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let needs_flush = || !self.policy.vault_state().is_unlocked() || self.policy.has_unsaved_secrets();
        loop {
            tokio::select! {
                _ = checkpoint_timer.tick() => self.with_vault_manager(VaultManager::save_checkpoint_if_stale).await,
                // Shutdown needs the open vault to store the checkpoint of the closing record.
                _ = changes.changed() => if needs_flush() && !self.shutdown.is_cancelled() {
                    self.with_vault_manager(VaultManager::flush_pending).await;
                },
            }
        }
    }
}

impl StartedGateway {
    async fn serve(self, simulator: Option<IpcConnection>) -> Result<()> {
        let Self {
            gateway,
            listener,
            agent_listener,
            signals: [mut interrupt, mut terminate, mut hangup],
            ..
        } = self;
        tokio::spawn(gateway.clone().run_maintenance());
        let persistence_task = tokio::spawn(gateway.clone().run_persistence());
        tokio::task::spawn_local(connections::accept_connections(
            gateway.clone(),
            listener,
            SocketKind::Main,
        ));
        tokio::task::spawn_local(connections::accept_connections(
            gateway.clone(),
            agent_listener,
            SocketKind::Agent,
        ));
        if let Some(simulator) = simulator {
            tokio::spawn(desktop::simulate_desktop(gateway.clone(), simulator));
        }
        tokio::select! {
            () = gateway.shutdown.cancelled() => {}
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
        gateway.shutdown.cancel();
        persistence_task.abort();
        gateway.policy.lock(LockCause::Stop);
        sealpoint_ssh::close_signalling_sockets().await;
        if gateway.owns_socket() {
            remove_socket(&gateway.state_directory);
        }
        gateway.wait_for_token_responses().await;
        let closed =
            tokio::time::timeout(DISK_TIMEOUT * 3, gateway.with_vault_manager(VaultManager::close)).await;
        closed
            .inspect_err(|_| tracing::error!("closing the audit log timed out"))
            .unwrap_or_else(|_| Err(Error::failed("timed out writing the audit log's closing record")))
    }
}

/// The directory is never removed, because running sandboxes have it mounted.
fn bind_agent_socket(state_directory: &StateDirectory) -> io::Result<UnixListener> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(state_directory.agent_socket_directory())?;
    UnixListener::bind(state_directory.agent_socket_path())
}

fn remove_socket(state_directory: &StateDirectory) {
    // In this order, because a client falls back to the agent socket when the main one is absent.
    for path in [state_directory.agent_socket_path(), state_directory.socket_path()] {
        match fs::remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => report_io_error("socket removal", result),
        }
    }
}
