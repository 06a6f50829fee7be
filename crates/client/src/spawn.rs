//! Starts a gateway process and passes it the data key over a private socket pair.

use std::{
    env,
    io::{self, Write},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, Stdio},
};

use sealpoint_ipc::{
    Error, IpcConnection, Result, StateDirectory, encode_frame,
    messages::{GATEWAY_COMMAND, SimulatedEvent, StartupRequest},
};
use sealpoint_platform::DESKTOP_VARIABLES;

/// Sends simulated desktop events to a drill's gateway. Dropping it stops that gateway.
pub struct Simulator(pub(crate) IpcConnection);

impl Simulator {
    /// Returns after the gateway has handled `event`.
    pub async fn send(&mut self, event: SimulatedEvent) -> Result<()> {
        Ok(self.0.request(&event).await?)
    }
}

/// Returns after the gateway has bound its socket and attempted the unlock.
pub(crate) async fn spawn_gateway(
    state_directory: &StateDirectory,
    startup_request: &StartupRequest,
) -> Result<IpcConnection> {
    let (parent_socket, child_socket) = UnixStream::pair()?;
    let mut command = build_command(state_directory, child_socket)?;
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().map_err(map_startup_error)?;
    drop(command);
    // Reap the child, because the terminal UI can outlive the gateway.
    std::thread::spawn(move || child.wait());
    let mut connection = IpcConnection::from_std(parent_socket)?;
    connection.request::<Result<()>>(startup_request).await.map_err(map_startup_error)??;
    Ok(connection)
}

/// Replaces this process with the gateway, keeping the PID and discarding memory and environment.
pub(crate) fn exec_gateway(state_directory: &StateDirectory, startup_request: &StartupRequest) -> Error {
    let prepare = || {
        let (mut parent_socket, child_socket) = UnixStream::pair()?;
        parent_socket.write_all(&encode_frame(&serde_json::to_vec(startup_request)?)?)?;
        build_command(state_directory, child_socket)
    };
    map_startup_error(prepare().map_or_else(|error| error, |mut command| command.exec()))
}

/// Clears the environment, which could inject code into the gateway or change its trust store.
fn build_command(state_directory: &StateDirectory, child_socket: UnixStream) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command
        .arg(GATEWAY_COMMAND)
        .arg(state_directory.path())
        .current_dir("/")
        .stdin(OwnedFd::from(child_socket));
    command.env_clear().envs(DESKTOP_VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
    Ok(command)
}

fn map_startup_error(error: io::Error) -> Error {
    Error::failed(format!("the gateway did not start: {error}. Run `sp serve` to see why"))
}
