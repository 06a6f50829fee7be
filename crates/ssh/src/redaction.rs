//! Redacts the output of an execution.

use std::{collections::VecDeque, time::Duration};

use bytes::Bytes;
use sealpoint_redact::{Redactor, SharedRedactor, StreamRedactor};
use sealpoint_types::{Refusal, RefusalCode};

use crate::launch::{LaunchRequest, Program};

/// Short enough not to be noticed in the echo of a keystroke.
const SHORT_FLUSH_DELAY: Duration = Duration::from_millis(10);
const LONG_FLUSH_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(crate) enum OutputStream {
    Stdout,
    Stderr,
}

pub(crate) struct OutputRedactor {
    redactor: SharedRedactor,
    /// Indexed by [`OutputStream`].
    streams: [StreamRedactor; 2],
    ready: VecDeque<(OutputStream, Bytes)>,
    is_file_transfer: bool,
    has_terminal: bool,
}

impl OutputRedactor {
    pub(crate) fn new(redactor: SharedRedactor, launch: &LaunchRequest) -> Self {
        Self {
            redactor,
            streams: Default::default(),
            ready: VecDeque::new(),
            is_file_transfer: is_file_transfer(&launch.program),
            has_terminal: launch.terminal.is_some(),
        }
    }

    pub(crate) fn push(&mut self, stream: OutputStream, data: Bytes) -> Result<(), Refusal> {
        let is_file_transfer = self.is_file_transfer;
        self.process(stream, |state, redactor| {
            let redacted = state.push(redactor, data);
            // A transfer protocol waits for each message, so even a short delay would reduce its throughput.
            if is_file_transfer && state.has_insignificant_suffix() {
                return [redacted, state.flush(redactor, Bytes::new())];
            }
            [redacted, Bytes::new()]
        })
    }

    pub(crate) fn flush(&mut self) -> Result<(), Refusal> {
        [OutputStream::Stdout, OutputStream::Stderr].into_iter().try_for_each(|stream| {
            self.process(stream, |state, redactor| [state.flush(redactor, Bytes::new()), Bytes::new()])
        })
    }

    pub(crate) fn pop_output(&mut self) -> Option<(OutputStream, Bytes)> {
        self.ready.pop_front()
    }

    /// Returns how long the output may be idle before [`Self::flush`] is due, because the client may be waiting.
    pub(crate) fn get_flush_delay(&self) -> Option<Duration> {
        let mut buffering = self.streams.iter().filter(|stream| stream.get_buffered_len() > 0).peekable();
        buffering.peek()?;
        if buffering.all(StreamRedactor::has_insignificant_suffix) {
            return Some(SHORT_FLUSH_DELAY);
        }
        (self.is_file_transfer || self.has_terminal).then_some(LONG_FLUSH_DELAY)
    }

    pub(crate) fn count_redactions(&self) -> u64 {
        self.streams.iter().map(StreamRedactor::redaction_count).sum()
    }

    fn process(
        &mut self,
        stream: OutputStream,
        step: impl FnOnce(&mut StreamRedactor, &Redactor) -> [Bytes; 2],
    ) -> Result<(), Refusal> {
        let state = &mut self.streams[stream as usize];
        let chunks = self.redactor.with(|redactor| step(state, redactor)).map_err(|_| {
            Refusal::new(
                RefusalCode::Interrupted,
                "The vault was locked while the command ran, which closed its connection",
            )
        })?;
        if self.is_file_transfer && self.streams[OutputStream::Stdout as usize].redaction_count() > 0 {
            let cause =
                "A transferred file contains a stored secret, and redacting it would corrupt the file";
            return Err(Refusal::new(RefusalCode::Unredactable, cause));
        }
        self.ready.extend(chunks.into_iter().filter(|chunk| !chunk.is_empty()).map(|chunk| (stream, chunk)));
        Ok(())
    }
}

/// Whether `program` is the server side of sftp, scp, rsync or git.
fn is_file_transfer(program: &Program) -> bool {
    let command = match program {
        Program::Command(command) => String::from_utf8_lossy(command),
        Program::Subsystem(name) => return name.contains("sftp"),
        Program::Shell | Program::Other(_) => return false,
    };
    let words: Vec<_> =
        command.split_whitespace().map(|word| word.rsplit('/').next().unwrap_or(word)).collect();
    words.iter().enumerate().any(|(index, word)| match *word {
        "scp" => words[index..].contains(&"-f"),
        "rsync" => words[index..].contains(&"--server"),
        "git" => words.get(index + 1).is_some_and(|subcommand| subcommand.starts_with("upload-")),
        _ => word.starts_with("git-upload-") || *word == "sftp-server",
    })
}
