//! The program that an execution starts, and its rendering for approval requests and the audit log.

use std::fmt::Write;

use russh::{ChannelWriteHalf, Pty, client::Msg};
use sealpoint_crypto::sha256;
use sealpoint_policy::ApprovalPayload;
use sealpoint_types::{Origin, Refusal, RefusalCode};

/// Includes environment variables. Linux's `MAX_ARG_STRLEN` limits the shell's argument to this size.
const MAX_COMMAND_BYTES: usize = 128 << 10;
const MAX_INPUT_PREVIEW_BYTES: usize = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct LaunchRequest {
    pub(crate) program: Program,
    pub(crate) terminal: Option<Terminal>,
    pub(crate) variables: Vec<(String, String)>,
}

#[derive(Debug, Default)]
pub(crate) enum Program {
    #[default]
    Shell,
    Command(Vec<u8>),
    Subsystem(String),
    /// A description of an operation that opens no session, such as port forwarding.
    Other(String),
}

#[derive(Debug)]
pub(crate) struct Terminal {
    pub(crate) name: String,
    /// Columns, rows, and the width and height in pixels.
    pub(crate) size: [u32; 4],
    pub(crate) modes: Vec<(Pty, u32)>,
}

impl LaunchRequest {
    pub(crate) fn new(program: Program) -> Self {
        Self { program, ..Self::default() }
    }

    pub(crate) fn for_host_key_probe(origin: &Origin) -> Self {
        Self::new(Program::Other(format!("read the host key of {origin}")))
    }

    /// Returns the operation's text for the audit log.
    pub(crate) fn describe(&self) -> String {
        match &self.program {
            Program::Shell => "[shell]".into(),
            Program::Command(command) => escape_invalid_utf8(command),
            Program::Subsystem(name) => format!("[subsystem {name}]"),
            Program::Other(description) => format!("[{description}]"),
        }
    }

    pub(crate) fn validate(&self) -> Result<(), Refusal> {
        let command = match &self.program {
            Program::Command(command) => command,
            Program::Subsystem(name) => name.as_bytes(),
            Program::Shell | Program::Other(_) => &[],
        };
        let variables = self.variables.iter().map(|(name, value)| name.len() + value.len() + 2);
        if command.len() + variables.sum::<usize>() >= MAX_COMMAND_BYTES {
            Err(Refusal::new(
                RefusalCode::TooLarge,
                "A command must be under 128 KiB; a script can go on standard input",
            ))
        } else if command.contains(&0) {
            Err(Refusal::new(RefusalCode::BadRequest, "A command cannot contain a NUL character"))
        } else {
            Ok(())
        }
    }

    /// Builds the digest and preview for per-call approval. `input` is `None` if streamed, and then not covered.
    pub(crate) fn build_approval_payload(&self, host: &str, input: Option<&[u8]>) -> ApprovalPayload {
        let terminal = self.terminal.as_ref().map(|terminal| &terminal.name);
        let metadata = format!("{:?}", (host, &self.program, terminal, &self.variables, input.is_some()));
        let (mut preview, mut unshown) = (self.describe(), 0);
        for (name, value) in &self.variables {
            let _ = write!(preview, "\n[with {name}={value}]");
        }
        match input {
            _ if matches!(self.program, Program::Other(_)) => {}
            None => preview += "\n[It can be sent any input, which this approval does not cover]",
            Some([]) => {}
            Some(input) => {
                let (previewed, omitted) = input.split_at(input.len().min(MAX_INPUT_PREVIEW_BYTES));
                let _ = write!(
                    preview,
                    "\n[standard input, {} bytes]\n{}",
                    input.len(),
                    escape_invalid_utf8(previewed)
                );
                unshown = omitted.len() as u64;
            }
        }
        ApprovalPayload {
            digest: sha256(&[metadata.as_bytes(), input.unwrap_or_default()]),
            preview,
            omitted_bytes: unshown,
        }
    }

    /// The server responds to the terminal request, if any, and then to the program request.
    pub(crate) async fn send(&self, channel: &ChannelWriteHalf<Msg>) -> Result<(), russh::Error> {
        if let Some(Terminal { name, size: [columns, rows, width, height], modes }) = &self.terminal {
            channel.request_pty(true, name, *columns, *rows, *width, *height, modes).await?;
        }
        for (name, value) in &self.variables {
            channel.set_env(false, name, value).await?;
        }
        match &self.program {
            Program::Shell => channel.request_shell(true).await,
            Program::Command(command) => channel.exec(true, command.clone()).await,
            Program::Subsystem(name) => channel.request_subsystem(true, name).await,
            Program::Other(_) => Err(russh::Error::Inconsistent),
        }
    }
}

/// Bytes that are not UTF-8 are written as `\xNN`.
fn escape_invalid_utf8(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn approval_digest_differs_for_each_distinct_request() {
        let command = |text: &[u8]| LaunchRequest::new(Program::Command(text.into()));
        let terminal = Some(Terminal { name: "xterm".into(), size: [0; 4], modes: Vec::new() });
        let payloads = [
            command(b"ls").build_approval_payload("a", None),
            command(b"ls").build_approval_payload("b", None),
            command(b"ls").build_approval_payload("a", Some(b"")),
            command(b"ls").build_approval_payload("a", Some(b"x")),
            command(b"lsx").build_approval_payload("a", Some(b"")),
            command(b"\xff").build_approval_payload("a", None),
            command(br"\xff").build_approval_payload("a", None),
            command(b"[shell]").build_approval_payload("a", None),
            LaunchRequest::new(Program::Shell).build_approval_payload("a", None),
            LaunchRequest::new(Program::Subsystem("ls".into())).build_approval_payload("a", None),
            LaunchRequest { terminal, ..command(b"ls") }.build_approval_payload("a", None),
            LaunchRequest { variables: vec![("A".into(), "1".into())], ..command(b"ls") }
                .build_approval_payload("a", None),
        ];
        for (index, payload) in payloads.iter().enumerate() {
            assert!(
                payloads[..index].iter().all(|other| other.digest != payload.digest),
                "{}",
                payload.preview
            );
        }
        assert_eq!(command(b"ls").build_approval_payload("a", None).digest, payloads[0].digest);
    }
}
