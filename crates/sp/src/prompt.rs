//! Terminal prompts, and secrets from files and pipes.

use std::{
    fs::{File, OpenOptions},
    io::{self, BufRead, BufReader, IsTerminal, Read, Write},
    path::Path,
};

use anyhow::{Context, Result, bail, ensure};
use sealpoint_crypto::Secret;

use crate::output;

const MAX_INPUT_BYTES: u64 = 1 << 20;

/// Whether a terminal is available for prompts. Standard input may still be a pipe that carries a key.
pub(crate) fn has_terminal() -> bool {
    (io::stdin().is_terminal() || io::stderr().is_terminal()) && open_terminal().is_ok()
}

pub(crate) fn read_hidden(label: &str) -> Result<Secret> {
    ensure!(has_terminal(), "there is no terminal at which to ask for: {label}");
    let input = rpassword::prompt_password(format!("{label}: ")).context("cannot read from the terminal")?;
    Ok(Secret::from_trimmed(&input))
}

/// Prompts until `validate` accepts the input and a second entry matches it.
pub(crate) fn read_hidden_confirmed(
    label: &str,
    validate: impl Fn(&Secret) -> Result<(), String>,
) -> Result<Secret> {
    loop {
        let first = read_hidden(label)?;
        match validate(&first) {
            Err(reason) => output::print_warning(&reason),
            Ok(()) if read_hidden("Again")? == first => return Ok(first),
            Ok(()) => output::print_warning("The two did not match."),
        }
    }
}

pub(crate) fn read_input(label: &str) -> Result<String> {
    let mut terminal = open_terminal().context("there is no terminal to ask at")?;
    write!(terminal, "{label} ")?;
    let mut input = String::new();
    // A one-byte buffer leaves type-ahead input for the next prompt.
    if BufReader::with_capacity(1, terminal).read_line(&mut input)? == 0 {
        bail!("the terminal's input ended");
    }
    Ok(input.trim().into())
}

pub(crate) fn ask_yes_no(question: &str, default: bool) -> Result<bool> {
    loop {
        match read_input(&format!("{question} {}", if default { "[Y/n]" } else { "[y/N]" }))?
            .to_lowercase()
            .as_str()
        {
            "" => return Ok(default),
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            _ => {}
        }
    }
}

/// Returns `None` if standard input is a terminal.
pub(crate) fn read_piped_secret() -> Result<Option<Secret>> {
    if io::stdin().is_terminal() {
        return Ok(None);
    }
    Ok(Some(Secret::from_trimmed(&read_text(io::stdin()).context("cannot read standard input")?)))
}

pub(crate) fn read_secret_file(path: &Path) -> Result<Secret> {
    Ok(Secret::from_trimmed(&read_file(path)?))
}

/// Reads a text file of at most `MAX_INPUT_BYTES`.
pub(crate) fn read_file(path: &Path) -> Result<String> {
    File::open(path)
        .map_err(Into::into)
        .and_then(read_text)
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Decodes UTF-8, or UTF-16 with a byte-order mark as written by Windows tools.
fn read_text(source: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_INPUT_BYTES, "input exceeds the size limit of 1 MiB");
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "input is not UTF-8 text");
    Ok(text.into())
}

fn open_terminal() -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open("/dev/tty")
}
