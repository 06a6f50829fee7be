//! Interpreter detection, and extraction of the script path from a command line.
//!
//! An interpreter is never reported as signed, so a parsing error affects only the displayed script path.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use super::file::OpenFile;

/// An interpreter's command-line syntax. Each field is a space-separated list.
pub(crate) struct Interpreter {
    /// Executable names, in lower case and without a version suffix.
    list_names: &'static str,
    /// Options that supply the code inline or as a module instead of as a script file.
    inline_options: &'static str,
    /// Options that consume the next argument.
    value_options: &'static str,
    /// Subcommands that may precede the script.
    subcommands: &'static str,
}

const DEFAULTS: Interpreter =
    Interpreter { list_names: "", inline_options: "", value_options: "", subcommands: "" };

const INTERPRETERS: &[Interpreter] = &[
    Interpreter {
        list_names: "python pypy",
        inline_options: "-c -m",
        value_options: "-W -X --check-hash-based-pycs",
        ..DEFAULTS
    },
    Interpreter {
        list_names: "node nodejs",
        inline_options: "-e -p --eval --print --run",
        value_options: "-r -C --require --import --loader --experimental-loader --conditions --env-file \
                 --env-file-if-exists --input-type --title --inspect-port --disable-warning --watch-path",
        ..DEFAULTS
    },
    Interpreter {
        list_names: "bun deno",
        inline_options: "-e -p --eval --print eval repl task x",
        value_options: "-r -c --preload --config --cwd --import-map",
        subcommands: "run serve",
    },
    Interpreter {
        list_names: "sh ash bash rbash dash zsh ksh mksh yash csh tcsh bsd-csh fish nu busybox",
        inline_options: "-c -s --command",
        value_options: "-o +o -O +O --rcfile --init-file",
        subcommands: "sh ash",
    },
    Interpreter { list_names: "perl", inline_options: "-e -E", value_options: "-I", ..DEFAULTS },
    Interpreter {
        list_names: "ruby lua luajit osascript",
        inline_options: "-e",
        value_options: "-I -r -l -C",
        ..DEFAULTS
    },
    Interpreter { list_names: "php", inline_options: "-r", value_options: "-c -d", ..DEFAULTS },
    Interpreter { list_names: "java", inline_options: "-cp -classpath --class-path -m --module", ..DEFAULTS },
    Interpreter { list_names: "awk gawk mawk nawk", value_options: "-F -v", ..DEFAULTS },
    Interpreter {
        list_names: "pwsh dotnet mono tclsh wish expect guile",
        inline_options: "-c -Command",
        ..DEFAULTS
    },
    // The dynamic loader runs the program in its arguments but remains the process's executable.
    Interpreter { list_names: "ld", value_options: "--library-path --preload --audit --argv0", ..DEFAULTS },
];

/// The script argument of `command`, if its program is a known interpreter.
pub fn find_script_argument(command: &[OsString]) -> Option<&OsString> {
    Interpreter::from_program_name(command.first()?)?.find_script_argument(command)
}

impl Interpreter {
    /// Matches the name without its version, as in `python3.13t`, `node-22` and `ld-linux-x86-64.so.2`.
    pub(crate) fn from_program_name(program: &OsStr) -> Option<&'static Interpreter> {
        let program = program.to_string_lossy().to_ascii_lowercase();
        let program = program.trim_end_matches("-static");
        let stem = program.split(|c: char| c.is_ascii_digit() || c == '.' || c == ' ').next()?;
        let stem = if stem.starts_with("ld-") { "ld" } else { stem.trim_end_matches('-') };
        INTERPRETERS.iter().find(|interpreter| list_contains(interpreter.list_names, stem))
    }

    /// `None` for code given inline, as a module or on standard input.
    pub(crate) fn resolve_script(&self, command: &[OsString], directory: Option<&Path>) -> Option<PathBuf> {
        let argument = Path::new(self.find_script_argument(command)?);
        let path = if argument.is_absolute() { argument.to_owned() } else { directory?.join(argument) };
        // These paths would resolve to the calling process's files, not the interpreter's.
        if ["/dev/stdin", "/dev/fd", "/proc"].iter().any(|prefix| path.starts_with(prefix)) {
            return None;
        }
        fs::canonicalize(path).ok()
    }

    fn find_script_argument<'a>(&self, command: &'a [OsString]) -> Option<&'a OsString> {
        let mut arguments = command.iter().skip(1);
        loop {
            let argument = arguments.next()?;
            let token = argument.to_string_lossy();
            match self.classify_argument(&token) {
                ArgumentKind::Script => return Some(argument),
                ArgumentKind::EndOfOptions => return arguments.next(),
                ArgumentKind::NoScript => return None,
                ArgumentKind::OptionWithValue => drop(arguments.next()),
                ArgumentKind::Ignored => {}
            }
        }
    }

    fn classify_argument(&self, token: &str) -> ArgumentKind {
        let name = token.split_once('=').map_or(token, |(name, _)| name);
        match token {
            "--" => ArgumentKind::EndOfOptions,
            "-" => ArgumentKind::NoScript,
            _ if list_contains(self.inline_options, name) => ArgumentKind::NoScript,
            _ if list_contains(self.value_options, token) => ArgumentKind::OptionWithValue,
            _ if token.starts_with("--") || list_contains(self.subcommands, token) => ArgumentKind::Ignored,
            _ if token.starts_with(['-', '+']) => self.classify_short_options(&token[1..]),
            _ => ArgumentKind::Script,
        }
    }

    /// Classifies combined short options, as in `-uc` and `-euo pipefail`.
    fn classify_short_options(&self, letters: &str) -> ArgumentKind {
        for (index, letter) in letters.char_indices() {
            let option = format!("-{letter}");
            if list_contains(self.inline_options, &option) {
                return ArgumentKind::NoScript;
            }
            if list_contains(self.value_options, &option) {
                return if index + 1 == letters.len() {
                    ArgumentKind::OptionWithValue
                } else {
                    ArgumentKind::Ignored
                };
            }
        }
        ArgumentKind::Ignored
    }
}

pub(crate) fn hash_script(script: &Path) -> Option<String> {
    OpenFile::open(script).and_then(|file| file.sha256()).ok()
}

enum ArgumentKind {
    Script,
    EndOfOptions,
    NoScript,
    OptionWithValue,
    Ignored,
}

fn list_contains(list: &str, token: &str) -> bool {
    list.split_whitespace().any(|item| item == token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_script_among_options() {
        for (line, script) in [
            ("python3.11 -u -W ignore agent.py -c x", Some("agent.py")),
            ("python3.13t -Wmodule agent.py", Some("agent.py")),
            ("Python -uc code agent.py", None),
            ("python3 -magent agent.py", None),
            ("python3 - agent.py", None),
            ("node --require hook.js --no-warnings cli.js", Some("cli.js")),
            ("node-22 --eval=code cli.js", None),
            ("bash -euo pipefail +x -- -odd.sh", Some("-odd.sh")),
            ("bash -lc agent.sh", None),
            ("dash", None),
            ("deno run --allow-net main.ts", Some("main.ts")),
            ("ld-linux-x86-64.so.2 --preload a.so ./agent", Some("./agent")),
        ] {
            let command: Vec<OsString> = line.split(' ').map(OsString::from).collect();
            let argument =
                Interpreter::from_program_name(&command[0]).unwrap().find_script_argument(&command);
            assert_eq!(argument.and_then(|argument| argument.to_str()), script, "{line}");
        }
    }

    #[test]
    fn other_programs_are_not_interpreters() {
        for name in ["curl", "sha256sum", "ssh", "node_exporter", "ldconfig", "7z", ""] {
            assert!(Interpreter::from_program_name(name.as_ref()).is_none(), "{name}");
        }
    }
}
