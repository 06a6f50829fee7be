//! `sp key`.

mod add;
mod options;
mod scheme_args;
mod ssh;
mod update;
mod value;

pub(crate) use add::add_key_interactively;
use anyhow::Result;
use options::KeyArgs;
pub(crate) use options::read_ca;
use sealpoint_client::{OperatorClient, keys, text::list_key_limits};
use sealpoint_credentials::presets::{self, Preset};
use sealpoint_policy::KeyAccess;
use sealpoint_vault::{KeyInfo, PerCall};
use serde_json::json;
use value::{Purpose, read_secret};

use crate::{
    context::Context,
    output::{self, Table},
};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Store a key. Its value comes from a hidden prompt or standard input
    Add {
        /// The key's name. A preset's name, such as github, requires no other options
        name: String,
        /// Use the hosts, schemes and variables of one of `sp key presets`; other options override them
        #[arg(long, value_name = "NAME", value_parser = parse_preset)]
        preset: Option<&'static Preset>,
        /// With --auth ssh: generate an Ed25519 key
        #[arg(long)]
        generate: bool,
        #[command(flatten)]
        options: KeyArgs,
    },
    /// List the keys, without their values
    List,
    /// List the built-in service presets
    Presets,
    /// Change a key's hosts and restrictions. Omitted options keep their values
    Edit {
        /// From `sp key list`
        name: String,
        #[command(flatten)]
        options: KeyArgs,
    },
    /// Apply the corrections to a key's preset, after showing them
    Update {
        /// From `sp key list`
        name: String,
    },
    /// Replace a key's value, keeping its placeholder
    Rotate {
        /// From `sp key list`
        name: String,
        /// For an SSH key: generate an Ed25519 key
        #[arg(long)]
        generate: bool,
        /// Delete a stored field that the rotation would keep, such as refresh_token; may be repeated
        #[arg(long, value_name = "FIELD")]
        clear: Vec<String>,
    },
    /// Delete a key
    Remove {
        /// From `sp key list`
        name: String,
    },
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add { name, preset, options, generate } => {
                let options = options.into_options()?;
                let preset = add::select_preset(&name, preset, &options)?;
                // Validate the options before prompting for secrets.
                keys::draft_key(&name, preset, options.clone(), &[])?;
                let (key, message) =
                    add::add_key(&context.authenticate()?, &name, preset, options, generate).await?;
                context.print_result(message, key_to_json(&key, &[]));
            }
            Self::List => list_keys(context, &context.authenticate()?),
            Self::Presets => list_presets(context),
            Self::Edit { name, options } => {
                let options = options.into_options()?;
                // The options apply to the key as it is after the passphrase prompt, not before it.
                let operator = context.authenticate()?.reload()?;
                let contents = &operator.vault().contents;
                let change = keys::prepare_edit(&contents.key(&name)?.info, options)?;
                let (key, message) = keys::apply_edit(&operator, &name, change).await?;
                context.print_result(message, key_to_json(&key, &contents.hosts));
            }
            Self::Update { name } => update::update_key(context, &name).await?,
            Self::Rotate { name, generate, clear } => {
                let operator = context.authenticate()?;
                let base = &operator.vault().contents.key(&name)?.info;
                let prepared =
                    keys::prepare_rotate(base, read_secret(base, generate, Purpose::Rotate)?, clear)?;
                let public_key = prepared.ssh_public_key().map(String::from);
                let message = context.apply_change(&operator, prepared, None).await?;
                let suffix =
                    public_key.as_ref().map(|public_key| format!(" Its new public key:\n\n{public_key}"));
                context.print_result(
                    message + &suffix.unwrap_or_default(),
                    json!({"name": name, "public_key": public_key}),
                );
            }
            Self::Remove { name } => {
                let question =
                    format!("Remove the key {name}? {}", sealpoint_client::text::KEY_REMOVAL_WARNING);
                let message = context
                    .apply_change(&context.authenticate()?, keys::prepare_remove(&name), Some(&question))
                    .await?;
                context.print_result(message, json!({"name": name}));
            }
        }
        Ok(())
    }
}

fn list_keys(context: &Context, operator: &OperatorClient) {
    let contents = &operator.vault().contents;
    let keys = contents.keys.iter().map(|key| &key.info);
    if context.json {
        keys.for_each(|key| output::print_json(&key_to_json(key, &contents.hosts)));
    } else if contents.keys.is_empty() {
        output::print_line(
            "There are no keys yet. Add one with `sp import FILE` or `sp key add NAME --host HOST`.",
        );
    } else {
        Table::new(["NAME", "AUTH", "LIMITS", "VARIABLES", "HOSTS"]).print(keys.map(|key| {
            let access = KeyAccess::new(key, &contents.hosts);
            [
                access.name,
                access.auth,
                list_key_limits(key).join(", "),
                key.env.join(" "),
                access.hosts.join(" "),
            ]
        }));
        update::describe_updates(operator).iter().for_each(|notice| output::print_line(notice));
    }
}

fn list_presets(context: &Context) {
    let format_row = |preset: &Preset| {
        let hosts: Vec<_> = preset.bindings().iter().map(ToString::to_string).collect();
        let approval_mode = if preset.per_call == PerCall::Writes { "per write" } else { "" };
        [preset.name.clone(), preset.category.clone(), approval_mode.into(), hosts.join(" ")]
    };
    output::print_list(
        context.json,
        presets::list_presets(),
        ["NAME", "KIND", "LIMITS", "HOSTS"],
        format_row,
        "",
    );
}

fn parse_preset(name: &str) -> Result<&'static Preset, &'static str> {
    presets::find_by_name(name).ok_or("there is no such preset. See `sp key presets`")
}

fn key_to_json(key: &KeyInfo, hosts: &[sealpoint_vault::SshHost]) -> serde_json::Value {
    let mut object = json!(KeyAccess::new(key, hosts));
    match &key.ssh_public {
        Some(public) => object["public_key"] = json!(public),
        None => {
            (object["env"], object["placeholder"]) = (json!(key.env), json!(key.placeholder));
            (object["bindings"], object["ca"]) = (json!(key.bindings), json!(key.ca.is_some()));
        }
    }
    object
}
