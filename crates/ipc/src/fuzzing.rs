//! Entry point to the IPC message parser for the fuzz targets.

use std::{io, sync::LazyLock};

use sealpoint_mcp::ToolCall;
use tokio::{
    io::AsyncWriteExt,
    net::UnixStream,
    runtime::{Builder, Runtime},
};

use crate::{
    connection::IpcConnection,
    messages::{ConnectionRequest, Hello, LauncherMessage, SessionCommand},
};

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_io().build().expect("a runtime"));

/// Parses `bytes` as one agent connection and returns the number of valid messages.
pub fn read_messages(bytes: &[u8]) -> usize {
    let mut message_count = 0;
    RUNTIME.block_on(async {
        let (mut agent, gateway) = UnixStream::pair().expect("a socket pair");
        let write_future = async move { agent.write_all(bytes).await };
        let _ = tokio::join!(write_future, read_connection(IpcConnection::new(gateway), &mut message_count));
    });
    message_count
}

async fn read_connection(mut connection: IpcConnection, message_count: &mut usize) -> io::Result<!> {
    let hello: Hello = connection.receive().await?;
    let is_launcher = matches!(
        hello,
        Hello::UnversionedRun(_) | Hello::Versioned { request: ConnectionRequest::Run { .. }, .. }
    );
    loop {
        *message_count += 1;
        match hello {
            _ if is_launcher && *message_count == 1 => connection.receive::<SessionCommand>().await.map(drop),
            _ if is_launcher => connection.receive::<LauncherMessage>().await.map(drop),
            _ => connection.receive::<ToolCall>().await.map(drop),
        }?;
    }
}
