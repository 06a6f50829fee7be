//! The process details shown in an approval request.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::executable::script::{self, Interpreter};
use crate::executable::signer::Signer;
use crate::os;
use crate::process::Process;

const MAX_ANCESTORS: usize = 16;

/// A process's details, read from the kernel. The process controls its paths, arguments and names, so
/// escape them before display.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub signer: Signer,
    pub pid: u32,
    pub executable: Option<PathBuf>,
    /// Hex SHA-256 of the running executable.
    pub sha256: Option<String>,
    /// The script file, if the executable is an interpreter.
    pub script: Option<PathBuf>,
    /// Hex SHA-256 of the current contents of `script`.
    pub script_sha256: Option<String>,
    pub command: Vec<String>,
    pub directory: Option<PathBuf>,
    /// Ordered from the parent upwards.
    pub ancestors: Vec<Ancestor>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ancestor {
    pub pid: u32,
    pub name: String,
}

impl Process {
    /// Blocks while it hashes an executable that is not cached.
    pub fn identify(&self) -> Identity {
        Identity::from_process(self)
    }
}

impl Identity {
    fn from_process(process: &Process) -> Identity {
        let command = process.read_checked(os::read_command_line).unwrap_or_default();
        let mut identity = Identity {
            signer: Signer::Unidentified,
            pid: process.pid(),
            executable: None,
            sha256: None,
            script: None,
            script_sha256: None,
            command: command.iter().map(|argument| argument.to_string_lossy().into_owned()).collect(),
            directory: process.read_checked(os::read_working_directory).ok(),
            ancestors: process.ancestors().take(MAX_ANCESTORS).map(Ancestor::from_process).collect(),
        };
        if let Ok(program) = process.read_checked(os::Program::from_pid) {
            identity.add_program(&program, &command);
        }
        identity
    }

    fn add_program(&mut self, program: &os::Program, command: &[OsString]) {
        self.executable = Some(program.file().path.clone());
        let interpreter = program.list_names().iter().find_map(|name| Interpreter::from_program_name(name));
        let signer_and_digest = match interpreter {
            Some(_) => program.file().sha256().map(|sha256| (Signer::Script, sha256)),
            None => program.get_signer_and_sha256(),
        };
        if let Ok((signer, sha256)) = signer_and_digest {
            (self.signer, self.sha256) = (signer, Some(sha256));
        }
        self.script = interpreter
            .and_then(|interpreter| interpreter.resolve_script(command, self.directory.as_deref()));
        self.script_sha256 = self.script.as_deref().and_then(script::hash_script);
    }
}

impl Ancestor {
    fn from_process(process: Process) -> Ancestor {
        Ancestor {
            pid: process.pid(),
            name: process.read_checked(os::read_name).unwrap_or_else(|_| "?".into()),
        }
    }
}
