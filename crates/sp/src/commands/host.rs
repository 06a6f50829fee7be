//! `sp host`, and the hidden commands behind `ssh` under `sp run`.

use std::process::ExitCode;

use anyhow::{Result, anyhow, bail, ensure};
use sealpoint_client::{
    OperatorClient,
    hosts::{self, HostOptions},
};
use sealpoint_launcher::ssh::{Proxy, Shim};
use sealpoint_ssh::{Address, HostKey, HostKeyPins};
use sealpoint_vault::SshHost;
use serde_json::json;

use super::run;
use crate::{context::Context, output, prompt};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Add, list, repin or remove SSH hosts
    #[command(subcommand)]
    Host(HostCommand),
    #[command(hide = true)]
    SshShim(Shim),
    #[command(hide = true)]
    SshProxy(Proxy),
}

#[derive(clap::Subcommand)]
pub(crate) enum HostCommand {
    /// Add an SSH account, and pin its server's host key
    Add {
        /// The name that agents use, as in `ssh ALIAS`
        alias: String,
        /// The account and its server
        #[arg(value_name = "USER@HOST[:PORT]")]
        address: String,
        /// The SSH key to authenticate with
        #[arg(long, value_name = "NAME")]
        key: String,
        /// Connect through another host in the vault
        #[arg(long, value_name = "ALIAS")]
        jump: Option<String>,
        #[command(flatten)]
        pins: PinArgs,
    },
    /// List the hosts
    List,
    /// Replace a host's pinned keys, after its server was rebuilt
    Repin {
        /// From `sp host list`
        alias: String,
        #[command(flatten)]
        pins: PinArgs,
    },
    /// Delete a host, but not its key
    Remove {
        /// From `sp host list`
        alias: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct PinArgs {
    /// The server's host key, as a fingerprint, a public key or a .pub file; may be repeated
    #[arg(long, value_name = "SHA256:...")]
    host_key: Vec<String>,
    /// A certificate authority whose host certificates are accepted, in the same formats; may be repeated
    #[arg(long, value_name = "SHA256:...")]
    host_ca: Vec<String>,
}

impl Command {
    pub(crate) async fn run(self, context: &Context) -> Result<ExitCode> {
        match self {
            Self::Host(command) => command.run(context).await.map(|()| ExitCode::SUCCESS),
            Self::SshShim(shim) => Ok(run::run_ssh_shim(shim).await),
            Self::SshProxy(proxy) => Ok(run::run_ssh_proxy(proxy).await),
        }
    }
}

impl HostCommand {
    async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add { alias, address, key, jump, pins } => {
                let address = address.parse().map_err(|reason| anyhow!("USER@HOST[:PORT]: {reason}"))?;
                add_host(context, HostOptions { alias, address, key, jump }, pins.to_pins()?).await?;
            }
            Self::List => list_hosts(context, &context.authenticate()?.vault().contents.hosts),
            Self::Repin { alias, pins } => repin_host(context, &alias, pins.to_pins()?).await?,
            Self::Remove { alias } => {
                let prepared = hosts::prepare_remove(&alias);
                context.authenticate()?.apply_change(prepared.change).await?;
                context.print_result(prepared.message, json!({"alias": alias}));
            }
        }
        Ok(())
    }
}

impl PinArgs {
    fn to_pins(&self) -> Result<HostKeyPins> {
        let parse_all = |option: &str, values: &[String]| -> Result<Vec<String>> {
            let parse_fingerprint = |value: &String| {
                let path = std::path::Path::new(value);
                let text = if path.is_file() { prompt::read_file(path)? } else { value.clone() };
                HostKeyPins::parse_fingerprint(&text).map_err(|reason| anyhow!("{option}: {reason}"))
            };
            values.iter().map(parse_fingerprint).collect()
        };
        Ok(HostKeyPins {
            keys: parse_all("--host-key", &self.host_key)?,
            authorities: parse_all("--host-ca", &self.host_ca)?,
        })
    }
}

/// Without `pins`, uses `known_hosts`, or else asks the server.
async fn add_host(context: &Context, options: HostOptions, mut pins: HostKeyPins) -> Result<()> {
    let operator = context.authenticate()?;
    options.validate_new(&operator)?;
    let mut source = "";
    if pins.is_empty() {
        (pins, source) = (HostKeyPins::from_known_hosts(&options.address), " The pins are from known_hosts.");
    }
    if pins.is_empty() {
        let key = fetch_host_key(context, &operator, &options.address, &options.jump).await?;
        (pins, source) = (confirm_host_key(context, &options.address, key, None)?, "");
    }
    let host = options.into_host(pins)?;
    let prepared = hosts::prepare_add(host.clone());
    operator.apply_change(prepared.change).await?;
    context.print_result(prepared.message + source, host_to_json(&host));
    Ok(())
}

/// Ignores `known_hosts`, which probably contains the server's previous key.
async fn repin_host(context: &Context, alias: &str, mut pins: HostKeyPins) -> Result<()> {
    let operator = context.authenticate()?;
    let old_host = operator.vault().contents.host(alias)?;
    let (address, old_pins) = (Address::from_ssh_host(old_host), HostKeyPins::from_ssh_host(old_host));
    let mut presented_key = None;
    if pins.is_empty() {
        let key = fetch_host_key(context, &operator, &address, &old_host.jump).await?;
        if old_pins.keys.contains(&key.fingerprint) {
            context.print_result(
                format!("{alias} still presents its pinned key, so nothing was changed."),
                host_to_json(old_host),
            );
            return Ok(());
        }
        pins.keys.push(key.fingerprint.clone());
        presented_key = Some(key);
    }
    let prepared = hosts::prepare_repin(old_host.clone(), pins);
    let loss = operator.find_loss(&prepared)?;
    // Pins given as options need no further confirmation.
    if let Some(key) = presented_key {
        confirm_host_key(context, &address, key, loss.as_deref())?;
    }
    let message = operator.apply_confirmed(prepared, loss.as_deref()).await?;
    context.print_result(message, host_to_json(operator.reload()?.vault().contents.host(alias)?));
    Ok(())
}

async fn fetch_host_key(
    context: &Context,
    operator: &OperatorClient,
    address: &Address,
    jump: &Option<String>,
) -> Result<HostKey> {
    use sealpoint_types::RefusalCode::{Locked, NotRunning};
    match operator.fetch_host_key(&context.find_state_directory()?, address, jump.as_deref()).await {
        Ok(key) => Ok(key),
        Err(error) if matches!(error.code, Some(Locked | NotRunning)) => bail!(
            "fetching a host key through a jump host requires a login there. Run `sp unlock` first, or give the key \
             with --host-key"
        ),
        Err(error) => {
            let cause = error.message.split(". ").next().unwrap_or_default();
            bail!("cannot read the server's host key. {cause}.\nFix that, or give the key with --host-key")
        }
    }
}

fn confirm_host_key(
    context: &Context,
    address: &Address,
    key: HostKey,
    loss: Option<&str>,
) -> Result<HostKeyPins> {
    let HostKey { algorithm, fingerprint } = key;
    output::print_warning(&format!("{} presents the host key {algorithm} {fingerprint}", address.origin()));
    loss.into_iter().for_each(output::print_warning);
    ensure!(
        context.yes || prompt::has_terminal(),
        "there is no terminal at which to confirm it. If it is the server's, add --host-key {fingerprint}"
    );
    if !context.yes {
        output::print_warning(
            "On the server, `ssh-keyscan localhost | ssh-keygen -lf -` prints its fingerprints.",
        );
    }
    context.confirm("Is that the server's key?")?;
    Ok(HostKeyPins { keys: vec![fingerprint], ..HostKeyPins::default() })
}

fn list_hosts(context: &Context, hosts: &[SshHost]) {
    if context.json {
        return hosts.iter().for_each(|host| output::print_json(&host_to_json(host)));
    }
    let format_row = |host: &SshHost| {
        let jump = host.jump.clone().unwrap_or_default();
        [
            host.alias.clone(),
            host.address(),
            host.key.clone(),
            jump,
            HostKeyPins::from_ssh_host(host).to_string(),
        ]
    };
    let hint = "There are no hosts yet. Add one with `sp host add ALIAS USER@HOST --key NAME`.";
    output::print_list(false, hosts, ["ALIAS", "ADDRESS", "KEY", "JUMP", "PINNED TO"], format_row, hint);
}

fn host_to_json(host: &SshHost) -> serde_json::Value {
    let mut object = json!(host);
    object["address"] = host.address().into();
    object
}
