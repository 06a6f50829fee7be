//! The diagnostic log, which must contain no secret, key name or host.
//!
//! Events therefore carry only constant messages, error kinds and refusal codes: never an error's own
//! message, a panic's payload or a dependency's event. A dedicated thread does all disk I/O.

mod file;
mod subscriber;

use std::{
    io, panic,
    path::PathBuf,
    sync::mpsc::{self, SyncSender},
    thread,
    time::Duration,
};

use sealpoint_ipc::Error;
use subscriber::DiagnosticSubscriber;
use tokio::task::JoinError;

const MAX_QUEUED_LINES: usize = 256;
const FLUSH_TIMEOUT: Duration = Duration::from_millis(200);

enum WriterCommand {
    Append(String),
    Flush(mpsc::Sender<()>),
}

/// Handle to the writer thread. Commands are dropped while its queue is full.
#[derive(Clone)]
pub(crate) struct DiagnosticLog(SyncSender<WriterCommand>);

impl DiagnosticLog {
    /// Installs the global `tracing` subscriber and the panic hook.
    pub(crate) fn install(path: PathBuf) -> io::Result<Self> {
        let log = Self::spawn_writer(move |line| file::append_line(&path, line))?;
        let sink = log.clone();
        tracing::subscriber::set_global_default(DiagnosticSubscriber::new(move |line| {
            sink.enqueue_line(line)
        }))
        .map_err(io::Error::other)?;
        let (hook_log, previous_hook) = (log.clone(), panic::take_hook());
        panic::set_hook(Box::new(move |info| {
            tracing::error!(location = info.location().map(tracing::field::display), "panic");
            hook_log.flush();
            previous_hook(info);
        }));
        Ok(log)
    }

    /// Waits up to `FLUSH_TIMEOUT` for the queued lines to be written.
    pub(crate) fn flush(&self) {
        let (sender, receiver) = mpsc::channel();
        if self.0.try_send(WriterCommand::Flush(sender)).is_ok() {
            let _ = receiver.recv_timeout(FLUSH_TIMEOUT);
        }
    }

    fn enqueue_line(&self, line: String) {
        let _ = self.0.try_send(WriterCommand::Append(line));
    }

    fn spawn_writer(mut write_line: impl FnMut(&str) -> io::Result<()> + Send + 'static) -> io::Result<Self> {
        let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_LINES);
        thread::Builder::new().name("diagnostics".into()).spawn(move || {
            for command in receiver {
                match command {
                    // There is nowhere to report a failure of the diagnostic log itself.
                    WriterCommand::Append(line) => drop(write_line(&line)),
                    WriterCommand::Flush(sender) => drop(sender),
                }
            }
        })?;
        Ok(Self(sender))
    }
}

/// Logs the kind and OS error number of a failed `result`. An ordinary disconnect is not logged.
pub(crate) fn report_io_error(operation: &'static str, result: io::Result<()>) {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    if let Err(error) = result
        && !matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
    {
        tracing::warn!(kind = ?error.kind(), errno = error.raw_os_error(), "{operation} failed");
    }
}

/// Logs the refusal code of `error`, if it has one.
pub(crate) fn report_error(operation: &'static str, error: &Error) {
    tracing::error!(code = error.code.map(tracing::field::display), "{operation} failed");
}

pub(crate) fn report_task_error<T>(task: &'static str, result: Result<T, JoinError>) {
    if let Err(error) = result {
        tracing::error!(is_panic = error.is_panic(), "{task} task failed");
    }
}

#[cfg(test)]
mod tests {
    use sealpoint_types::RefusalCode;

    use super::*;

    #[test]
    fn errors_and_panics_are_logged_without_their_messages() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("gateway.log");
        let log = DiagnosticLog::install(path.clone()).unwrap();
        report_io_error("read", Err(io::Error::new(io::ErrorKind::InvalidData, "canary.test")));
        report_error("save", &Error::refused(RefusalCode::AuditFailed, "canary-key"));
        tracing::error!(target: "hyper::client", "canary from a dependency");
        assert!(panic::catch_unwind(|| panic!("canary-secret")).is_err());
        // Unlike `flush`, this wait has no timeout.
        let (sender, receiver) = mpsc::channel();
        log.0.send(WriterCommand::Flush(sender)).unwrap();
        receiver.recv().unwrap_err();
        let text = std::fs::read_to_string(path).unwrap();
        for expected in ["read failed kind=InvalidData", "save failed code=audit_failed", "panic location="] {
            assert!(text.contains(expected), "{text}");
        }
        assert!(!text.contains("canary"), "{text}");
    }

    #[test]
    fn stalled_writer_drops_lines_and_blocks_no_caller() {
        let (resume_sender, resume_receiver) = mpsc::channel::<()>();
        let (line_sender, line_receiver) = mpsc::channel();
        let log = DiagnosticLog::spawn_writer(move |_| {
            resume_receiver.recv().unwrap_err();
            line_sender.send(()).map_err(io::Error::other)
        })
        .unwrap();
        log.flush();
        (0..MAX_QUEUED_LINES * 4).for_each(|_| log.enqueue_line("line".into()));
        log.flush();
        drop((log, resume_sender));
        assert!((1..=MAX_QUEUED_LINES + 1).contains(&line_receiver.iter().count()));
    }
}
