//! Matches the standard output that an `ssh` process passes with that process's connection.

use std::{collections::HashMap, io};

use parking_lot::Mutex;
use sealpoint_ipc::IpcConnection;
use sealpoint_platform::Process;
use sealpoint_ssh::EndOfWrite;
use sealpoint_types::ProcessId;

/// Keyed by the `ssh` process, which is the parent of both its `ProxyCommand` and its `LocalCommand`.
#[derive(Default)]
pub(crate) struct SshClients(Mutex<HashMap<ProcessId, EndOfWrite>>);

/// Removes its entry on drop.
pub(crate) struct SshClientRegistration<'a> {
    clients: &'a SshClients,
    ssh_process: ProcessId,
}

impl SshClients {
    pub(crate) fn register(
        &self,
        proxy_command: &Process,
        end_of_write: EndOfWrite,
    ) -> io::Result<SshClientRegistration<'_>> {
        let ssh_process = proxy_command.parent()?.id();
        self.0.lock().insert(ssh_process, end_of_write);
        Ok(SshClientRegistration { clients: self, ssh_process })
    }

    pub(crate) async fn receive_output(
        &self,
        mut connection: IpcConnection,
        local_command: Process,
    ) -> io::Result<()> {
        let (stdout, ssh_process) = (connection.take_descriptor()?, local_command.parent()?.id());
        let end_of_write = self.0.lock().get(&ssh_process).cloned();
        if let Some(end_of_write) = end_of_write {
            end_of_write.watch_output(stdout);
        }
        connection.send(&()).await
    }
}

impl Drop for SshClientRegistration<'_> {
    fn drop(&mut self) {
        self.clients.0.lock().remove(&self.ssh_process);
    }
}
