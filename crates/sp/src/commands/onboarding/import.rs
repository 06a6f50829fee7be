//! `sp import`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use sealpoint_client::text::{escape_control_chars, list_key_limits};
use sealpoint_setup::{
    files::display_path,
    import::{ImportOptions, Plan, Source, SourceKind},
};
use serde_json::json;

use crate::{
    commands::key,
    context::{Context, harden_process},
    output::{self, BOLD, Table},
    prompt,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to import; its format is detected from its contents
    file: PathBuf,
    /// After importing, replace each key's value in the file with its placeholder
    #[arg(long)]
    replace: bool,
    /// Skip a variable, a profile, a remote server or an SSH host; may be repeated
    #[arg(long, value_name = "NAME")]
    skip: Vec<String>,
    /// Set the host for a key that matches no preset; may be repeated
    #[arg(long, value_name = "NAME=HOST[:PORT][/PATH][#SCHEME]", value_parser = parse_host)]
    host: Vec<(String, String)>,
    /// Trust these PEM certificates for the hosts given with --host
    #[arg(long, value_name = "FILE", requires = "host")]
    ca: Option<PathBuf>,
    /// Send to the hosts given with --host without TLS; for loopback hosts only
    #[arg(long, requires = "host")]
    plain_http: bool,
}

pub(super) async fn run(context: &Context, args: Args) -> Result<()> {
    harden_process()?;
    let (source, file) = (Source::read(&args.file)?, escape_control_chars(&display_path(&args.file)));
    let ca = args.ca.as_deref().map(key::read_ca).transpose()?;
    let mut choices = ImportOptions { hosts: args.host, plain_http: args.plain_http, ca, skip: args.skip };
    let operator = context.authenticate()?;
    let ask = |key: &Path| {
        prompt::read_hidden(&format!("Passphrase of {}", escape_control_chars(&display_path(key))))
    };
    let build_plan = |choices: &ImportOptions| source.create_plan(&operator.vault().contents, choices, &ask);
    let mut plan = build_plan(&choices)?;
    if !plan.missing_host.is_empty() && !context.yes && !context.json && prompt::has_terminal() {
        plan = prompt_for_hosts(plan, &mut choices, build_plan)?;
    }
    if context.json {
        print_plan_json(&plan)
    } else {
        print_plan(&plan)
    }

    let changes = plan.to_changes();
    let imported_count = changes.len();
    if imported_count > 0 {
        operator.preview_changes(changes.clone()).context("nothing was imported")?;
        let is_confirmed = context.yes || prompt::has_terminal() && prompt::ask_yes_no("Import them?", true)?;
        ensure!(is_confirmed, "nothing was imported. Add --yes to import without confirmation");
        operator.apply_changes(changes).await?;
    }
    if !context.json {
        output::print_line(&format_outcome(&plan, &file));
    }
    let can_replace =
        source.kind != SourceKind::Ssh && plan.keys.iter().any(|planned| !planned.keeps_plaintext);
    let question =
        format!("Replace their values in {file} with placeholders? Only the vault will then have them.");
    let replaced = can_replace
        && (args.replace || !context.yes && prompt::has_terminal() && prompt::ask_yes_no(&question, true)?);
    if replaced {
        source.replace_values(&plan).context("the keys are in the vault, but not all were replaced")?;
    }
    let advice = format_advice(&source, &plan, &file, replaced);
    if context.json || !advice.is_empty() {
        context.print_result(
            advice,
            json!({"kind": "summary", "imported": imported_count, "replaced": replaced}),
        );
    }
    Ok(())
}

fn prompt_for_hosts(
    mut plan: Plan,
    choices: &mut ImportOptions,
    build_plan: impl Fn(&ImportOptions) -> Result<Plan>,
) -> Result<Plan> {
    output::print_line(
        "Enter a host for each key, such as api.acme.com, or for a key that is not a\n\
         bearer token, api.acme.com#header:x-api-key. An empty line skips the key.",
    );
    for label in &plan.missing_host.clone() {
        // An earlier response may have bound this key, if both have the same value.
        while plan.missing_host.contains(label)
            && let host = prompt::read_input(&format!("Host for {}:", escape_control_chars(label)))?
            && !host.is_empty()
        {
            choices.hosts.push((label.clone(), host));
            match build_plan(choices) {
                Ok(updated_plan) => plan = updated_plan,
                Err(error) => {
                    choices.hosts.pop();
                    output::print_warning(&error.to_string());
                }
            }
        }
    }
    output::print_line("");
    Ok(plan)
}

fn parse_host(text: &str) -> Result<(String, String), &'static str> {
    let (name, host) = text.split_once('=').ok_or("expected NAME=HOST, such as ACME_TOKEN=api.acme.com")?;
    Ok((name.trim().into(), host.into()))
}

fn format_state(is_new: bool) -> &'static str {
    if is_new { "new" } else { "stored" }
}

fn print_plan(plan: &Plan) {
    let keys = plan.keys.iter().map(|planned| {
        let info = &planned.key.info;
        let hosts: Vec<_> = info.bindings.iter().map(ToString::to_string).collect();
        let destinations = if hosts.is_empty() { "its SSH hosts".into() } else { hosts.join(" ") };
        [
            info.name.clone(),
            format_state(planned.is_new).into(),
            planned.locations.join(", "),
            list_key_limits(info).join(", "),
            destinations,
        ]
    });
    print_section(None, ["KEY", "STATE", "FROM", "LIMITS", "HOSTS"], keys);
    let hosts = plan.hosts.iter().map(|(host, is_new)| {
        let (jump, pins) =
            (host.jump.clone().unwrap_or_default(), [&host.host_keys[..], &host.host_cas].concat());
        [
            host.alias.clone(),
            format_state(*is_new).into(),
            host.address(),
            host.key.clone(),
            jump,
            pins.join(" "),
        ]
    });
    print_section(None, ["HOST", "STATE", "ADDRESS", "KEY", "JUMP", "PINNED TO"], hosts);
    let skipped = plan.skipped.iter().map(|skipped| [skipped.location.clone(), skipped.reason.clone()]);
    print_section(Some("Skipped:"), ["ENTRY", "REASON"], skipped);
    plan.notes.iter().for_each(|note| output::print_line(&format!("{}\n", escape_control_chars(note))));
}

fn print_section<const N: usize>(
    title: Option<&str>,
    headings: [&'static str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
) {
    if rows.len() > 0 {
        title.iter().for_each(|title| output::print_line(&format!("{BOLD}{title}{BOLD:#}")));
        Table::new(headings).print(rows);
        output::print_line("");
    }
}

fn print_plan_json(plan: &Plan) {
    for planned in &plan.keys {
        let (info, state) = (&planned.key.info, format_state(planned.is_new));
        let hosts: Vec<_> = info.bindings.iter().map(ToString::to_string).collect();
        output::print_json(&json!({
            "kind": "key", "name": info.name, "state": state, "from": planned.locations, "hosts": hosts,
            "per_call_mode": info.per_call,
        }));
    }
    for (host, is_new) in &plan.hosts {
        output::print_json(&json!({
            "kind": "host", "name": host.alias, "state": format_state(*is_new), "address": host.address(),
            "key": host.key, "jump": host.jump,
        }));
    }
    for skipped in &plan.skipped {
        output::print_json(&json!({"kind": "skipped", "place": skipped.location, "why": skipped.reason}));
    }
    plan.notes.iter().for_each(|note| output::print_json(&json!({"kind": "note", "message": note})));
}

fn format_outcome(plan: &Plan, file: &str) -> String {
    let pluralize = |count: usize, noun: &str| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let keys = plan.keys.iter().filter(|planned| planned.is_new).count();
    match (keys, plan.hosts.iter().filter(|(_, is_new)| *is_new).count()) {
        (0, 0) if plan.keys.is_empty() && plan.hosts.is_empty() => {
            format!("Found no key to import in {file}.")
        }
        (0, 0) => "The vault has all of these already.".into(),
        (keys, 0) => format!("Imported {}.", pluralize(keys, "key")),
        (keys, hosts) => format!("Imported {} and {}.", pluralize(keys, "key"), pluralize(hosts, "host")),
    }
}

fn format_advice(source: &Source, plan: &Plan, file: &str, replaced: bool) -> String {
    const PLAINTEXT_WARNING: &str = "No key is protected while a plaintext copy remains";
    match source.kind {
        _ if plan.keys.is_empty() => String::new(),
        SourceKind::Ssh => {
            format!(
                "{PLAINTEXT_WARNING}: give each key file a passphrase (`ssh-keygen -p`), or move it off this machine."
            )
        }
        _ if plan.keys.iter().any(|planned| planned.keeps_plaintext) => {
            format!("{PLAINTEXT_WARNING}, and {file} still contains a value that a skipped entry requires.")
        }
        _ if !replaced => {
            format!("{PLAINTEXT_WARNING}, and {file} is unchanged. Add --replace to write the placeholders.")
        }
        SourceKind::Mcp => format!(
            "{file} now holds their placeholders. Run `sp setup` next: its servers need that in order to use them.\n\
             {PLAINTEXT_WARNING}: `sp doctor` looks for others."
        ),
        SourceKind::Variables => format!(
            "{file} now holds their placeholders, which work under `sp run -- COMMAND`. `sp setup` connects an agent.\n\
             {PLAINTEXT_WARNING}: `sp doctor` looks for others, but not in backups or git history."
        ),
    }
}
