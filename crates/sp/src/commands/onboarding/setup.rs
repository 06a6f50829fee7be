//! `sp setup`.

use anyhow::{Result, ensure};
use sealpoint_client::{OperatorClient, text::escape_control_chars};
use sealpoint_launcher::Launcher;
use sealpoint_policy::KeyScope;
use sealpoint_setup::{
    files::display_path,
    import::Source,
    setup::{Client, FileChange, Setup},
};
use sealpoint_vault::KeyInfo;
use serde_json::json;

use crate::{
    context::{Context, harden_process},
    output, prompt,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// claude-code, codex, cursor, vscode, gemini or claude-desktop [default: all that are installed]
    #[arg(value_parser = parse_client)]
    client: Option<Client>,
    /// Revert the changes that setup made
    #[arg(long)]
    undo: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<()> {
    harden_process()?;
    let clients = args.client.map_or_else(Client::list_installed, |client| vec![client]);
    ensure!(!clients.is_empty(), "no known agent was found. Name one: {}", format_client_names());
    if args.undo {
        return clients.into_iter().try_for_each(|client| undo_setup(context, client));
    }
    let mut operator = None;
    for client in clients {
        let mut changes = replace_stored_keys(context, client, &mut operator)?;
        let keys = fetch_key_metadata(context, &mut operator).await?;
        let ask = |question: &str| confirm_optional_step(context, question);
        let mut setup = Setup::new(client, &context.find_state_directory()?)?;
        setup.register()?;
        setup.wrap_servers(keys.as_deref())?;
        setup.offer_alias(&ask)?;
        setup.offer_sandbox(keys.as_deref(), &ask)?;
        let report = setup.save()?;
        changes.extend(report.changes);
        let title = client.title();
        let mut lines = vec![match changes.is_empty() {
            true => format!("{title} is connected already."),
            false => format!(
                "{title} is connected once you restart it. `sp setup {} --undo` reverts this.",
                client.name()
            ),
        }];
        lines.extend(
            changes
                .iter()
                .map(|change| escape_control_chars(&format!("  {}: {}", change.file, change.description))),
        );
        lines.extend(report.notes.iter().map(|note| escape_control_chars(note)));
        context.print_result(
            lines.join("\n"),
            json!({"client": client.name(), "changes": changes, "notes": report.notes}),
        );
    }
    Ok(())
}

fn undo_setup(context: &Context, client: Client) -> Result<()> {
    let files = Setup::new(client, &context.find_state_directory()?)?.undo()?;
    let (files, title): (Vec<_>, _) = (files.iter().map(|file| display_path(file)).collect(), client.title());
    let message = match files.is_empty() {
        true => format!("{title} was not set up."),
        false => format!(
            "Reverted the setup of {title} in {}. Placeholders remain: no command exports a key.",
            escape_control_chars(&files.join(", "))
        ),
    };
    context.print_result(message, json!({"client": client.name(), "undone": files}));
    Ok(())
}

/// Replaces stored keys that also occur in the agent's config. Comparing values requires the decrypted vault.
fn replace_stored_keys(
    context: &Context,
    client: Client,
    operator: &mut Option<OperatorClient>,
) -> Result<Vec<FileChange>> {
    let mut changes = Vec::new();
    for path in client.list_existing_configs()? {
        let (source, file) = (Source::read(&path)?, display_path(&path));
        let can_authenticate = context.passphrase_file.is_some() || prompt::has_terminal();
        let question =
            format!("{file} contains plaintext keys. Replace those that are in the vault with placeholders?");
        if !source.has_keys()
            || !can_authenticate
            || !context.find_state_directory()?.vault_path().exists()
            || !confirm_optional_step(context, &question)?
        {
            continue;
        }
        let operator = match operator {
            Some(operator) => operator,
            None => operator.insert(context.authenticate()?),
        };
        for name in source.replace_stored_values(&operator.vault().contents)? {
            changes.push(FileChange {
                file: file.clone(),
                description: format!("contains the placeholder of {name}"),
            });
        }
    }
    Ok(changes)
}

/// Key metadata comes from a running gateway without authentication, or else from the decrypted vault.
async fn fetch_key_metadata(
    context: &Context,
    operator: &mut Option<OperatorClient>,
) -> Result<Option<Vec<KeyInfo>>> {
    let state_directory = context.find_state_directory()?;
    if let Ok(launcher) = Launcher::attach(&state_directory, KeyScope::default()).await {
        return Ok(Some(
            launcher.routing_table().borrow().keys.iter().map(|key| KeyInfo::clone(key)).collect(),
        ));
    }
    if operator.is_none() && state_directory.vault_path().exists() && context.passphrase_file.is_some() {
        *operator = Some(context.authenticate()?);
    }
    Ok(operator
        .as_ref()
        .map(|operator| operator.vault().contents.keys.iter().map(|key| key.info.clone()).collect()))
}

/// Returns `false` if there is neither a terminal nor `--yes`.
fn confirm_optional_step(context: &Context, question: &str) -> Result<bool> {
    if !context.yes && !prompt::has_terminal() {
        output::print_warning(&format!("{question} No: there is no terminal to ask at. --yes accepts."));
        return Ok(false);
    }
    Ok(context.yes || prompt::ask_yes_no(&escape_control_chars(question), true)?)
}

fn parse_client(name: &str) -> Result<Client, String> {
    Client::from_name(name).ok_or_else(|| format!("use one of {}", format_client_names()))
}

fn format_client_names() -> String {
    Client::NAMES.join(", ")
}
