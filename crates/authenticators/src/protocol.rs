//! Client of the age plugin protocol. The `age` crate's client cannot be pinned to one executable path.

use std::{io, path::Path};

use age_core::{
    format::Stanza,
    plugin::{Connection, IDENTITY_V1, RECIPIENT_V1},
};
use data_encoding::{BASE64, BASE64_NOPAD};
use sealpoint_vault::Result;

use crate::{error::build_rejection_error, prompter::Prompter};

/// A stanza's arguments and base64 body, as stored in a slot.
pub(crate) type StoredStanza = (Vec<String>, String);

/// `recipient_command` is `add-recipient` or `add-identity`, with its argument.
pub(crate) fn wrap_file_key(
    plugin_path: &Path,
    recipient_command: (&str, &str),
    file_key: &[u8],
    prompter: &mut dyn Prompter,
) -> Result<Vec<StoredStanza>> {
    let initial_commands = [
        (recipient_command.0, vec![recipient_command.1], Vec::new()),
        ("wrap-file-key", Vec::new(), file_key.to_vec()),
        // Labels restrict which recipients can be mixed. With one recipient, any set of labels is acceptable.
        ("extension-labels", Vec::new(), Vec::new()),
    ];
    let stanzas =
        run_state_machine(plugin_path, RECIPIENT_V1, &initial_commands, "recipient-stanza", prompter)?;
    // The first argument is the file index, which is not stored.
    let to_stored = |stanza: Stanza| (stanza.args.into_iter().skip(1).collect(), BASE64.encode(&stanza.body));
    Ok(stanzas.into_iter().map(to_stored).collect())
}

pub(crate) fn unwrap_file_key(
    plugin_path: &Path,
    identity: &str,
    stanzas: &[StoredStanza],
    prompter: &mut dyn Prompter,
) -> Result<Vec<u8>> {
    let mut initial_commands = vec![("add-identity", vec![identity], Vec::new())];
    for (arguments, body) in stanzas {
        let arguments = ["0"].into_iter().chain(arguments.iter().map(String::as_str)).collect();
        initial_commands.push((
            "recipient-stanza",
            arguments,
            BASE64.decode(body.as_bytes()).unwrap_or_default(),
        ));
    }
    Ok(run_state_machine(plugin_path, IDENTITY_V1, &initial_commands, "file-key", prompter)?
        .swap_remove(0)
        .body)
}

/// Sends `initial_commands`, forwards the plugin's prompts to `prompter`, and returns the stanzas tagged `expected_tag`.
/// Fails if there are none.
fn run_state_machine(
    plugin_path: &Path,
    state_machine: &str,
    initial_commands: &[(&str, Vec<&str>, Vec<u8>)],
    expected_tag: &str,
    prompter: &mut dyn Prompter,
) -> Result<Vec<Stanza>> {
    let (mut results, mut last_message) = (Vec::new(), None);
    let mut exchange_commands = || -> io::Result<()> {
        let mut connection = Connection::open(plugin_path, state_machine)?;
        connection.unidir_send(|mut phase| {
            initial_commands
                .iter()
                .try_for_each(|(command, arguments, body)| phase.send(command, arguments, body))
        })?;
        let commands =
            ["msg", "error", "confirm", "request-public", "request-secret", "labels", expected_tag];
        connection.bidir_receive(&commands, |command, response| {
            let text = String::from_utf8_lossy(&command.body).into_owned();
            match command.tag.as_str() {
                "msg" | "error" => {
                    if command.tag == "msg" {
                        prompter.show_message(&text);
                    }
                    last_message = Some(text);
                    response.ok(None)
                }
                "confirm" => {
                    let confirm_label = command
                        .args
                        .first()
                        .and_then(|confirm_label| BASE64_NOPAD.decode(confirm_label.as_bytes()).ok());
                    match prompter
                        .confirm(&text, &String::from_utf8_lossy(&confirm_label.unwrap_or_default()))
                    {
                        true => response.ok_with_metadata(&["yes"], None),
                        false => response.fail(),
                    }
                }
                "request-public" | "request-secret" => match prompter.prompt_secret(&text) {
                    Some(secret) => response.ok(Some(secret.expose().as_bytes())),
                    None => response.fail(),
                },
                "labels" => response.ok(None),
                _ => {
                    results.push(command);
                    response.ok(None)
                }
            }
        })
    };
    let io_failure = exchange_commands().err().map(|error| format!("the plugin connection failed ({error})"));
    if results.is_empty() {
        let reason = last_message
            .or(io_failure)
            .unwrap_or_else(|| "it was cancelled, or its hardware is not connected".into());
        let name = plugin_path.file_name().unwrap_or_default().display();
        return Err(build_rejection_error(format!(
            "{name} returned no key: {}. Nothing was changed",
            reason.trim_end_matches('.')
        )));
    }
    Ok(results)
}
