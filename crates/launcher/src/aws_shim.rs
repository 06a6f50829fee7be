//! Wraps the AWS CLI. Some of its commands sign offline, where the gateway cannot replace the placeholder.

use std::{
    env,
    ffi::{OsStr, OsString},
    fs,
    io::{self, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
};

use anyhow::{Context, Result, bail};
use data_encoding::BASE64URL_NOPAD;
use sealpoint_credentials::{PLACEHOLDER_MARK, schemes::aws_sigv4};
use sealpoint_policy::RoutingTable;

use crate::ssh::{find_executable, write_script};

pub const EKS_TOKEN_PREFIX: &str = "k8s-aws-v1.";
/// The service and the subcommand of each command that signs offline.
const OFFLINE_COMMANDS: [(&str, &str); 6] = [
    ("s3", "presign"),
    ("eks", "get-token"),
    ("rds", "generate-db-auth-token"),
    ("dsql", "generate-db-connect-auth-token"),
    ("dsql", "generate-db-connect-admin-auth-token"),
    ("codecommit", "credential-helper"),
];

#[derive(clap::Args)]
pub struct AwsShim {
    aws: PathBuf,
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

/// Prepends the wrapper to the `PATH` of `command`, if the vault has an AWS key and the CLI is installed.
pub fn install_shim(
    command: &mut Command,
    routing_table: &RoutingTable,
    session_directory: &Path,
) -> Result<()> {
    if !routing_table.keys.iter().any(|key| aws_sigv4::is_scheme_of(key.auth())) {
        return Ok(());
    }
    let configured = command.get_envs().find(|(name, _)| *name == "PATH").and_then(|(_, value)| value);
    let path = configured.map(OsStr::to_owned).or_else(|| env::var_os("PATH")).unwrap_or_default();
    let mut path: Vec<_> = env::split_paths(&path).collect();
    let Some(aws) = find_executable("aws", &path) else { return Ok(()) };
    let (directory, sp) = (std::path::absolute(session_directory)?.join("aws"), env::current_exe()?);
    fs::create_dir(&directory)
        .and_then(|()| write_script(&directory.join("aws"), &[&sp, "aws-shim".as_ref(), &aws, "--".as_ref()]))
        .context("cannot write to the session directory")?;
    path.insert(0, directory);
    command.env("PATH", env::join_paths(path).context("TMPDIR must not contain a colon")?);
    Ok(())
}

impl AwsShim {
    pub fn run(self) -> Result<ExitCode> {
        let mut command = Command::new(&self.aws);
        command.args(&self.arguments);
        let describe_error = || format!("cannot run {}", self.aws.display());
        let offline_command = OFFLINE_COMMANDS.into_iter().find(|(service, subcommand)| {
            let mut arguments = self.arguments.iter().skip_while(|argument| argument != service);
            arguments.any(|argument| argument == subcommand) && !arguments.any(|argument| argument == "help")
        });
        let Some((service, subcommand)) = offline_command else {
            return Err(command.exec()).with_context(describe_error);
        };
        let output =
            command.stdin(Stdio::inherit()).stderr(Stdio::inherit()).output().with_context(describe_error)?;
        match service {
            _ if !contains_placeholder(&String::from_utf8_lossy(&output.stdout)) => {}
            "s3" => writeln!(
                io::stderr(),
                "sp: this URL is signed with a placeholder, so it works only under `sp run` and while the vault is \
                 unlocked. For one that works anywhere, run `sp presign URL --expires 15m`"
            )?,
            "eks" => bail!(
                "`aws eks get-token` signs with a placeholder here, and the cluster would reject its token. Use \
                 `sp presign https://sts.REGION.amazonaws.com --eks-cluster NAME`, which the operator approves"
            ),
            _ => bail!(
                "`aws {service} {subcommand}` signs with a placeholder here, and its result would be rejected. \
                 It cannot use a key in Sealpoint's vault"
            ),
        }
        io::stdout().write_all(&output.stdout)?;
        Ok(output
            .status
            .code()
            .and_then(|code| u8::try_from(code).ok())
            .map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

/// An EKS token is a presigned URL in base64.
fn contains_placeholder(output: &str) -> bool {
    let mut urls = output.split(EKS_TOKEN_PREFIX).skip(1).filter_map(|rest| {
        let encoded = rest.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).next()?;
        BASE64URL_NOPAD.decode(encoded.as_bytes()).ok().map(String::from_utf8_lossy_owned)
    });
    output.contains(PLACEHOLDER_MARK) || urls.any(|url| url.contains(PLACEHOLDER_MARK))
}
