//! The policy as a profile for macOS's Seatbelt, in which the last matching rule decides.

use std::{collections::BTreeMap, path::Path};

use crate::{Access, Error, Policy};

/// Everything but the rules for files and the network. No Mach service that starts programs, reads the
/// keychain or reaches the window server is listed.
const PREAMBLE: &str = r#"(version 1)
(deny default)
(allow file-read* process-exec process-fork sysctl-read pseudo-tty system-socket user-preference-read)
(allow ipc-posix-sem ipc-posix-shm)
(allow signal process-info* (target same-sandbox))
(allow iokit-open (iokit-user-client-class "RootDomainUserClient" "AGXDeviceUserClient" "IOSurfaceRootUserClient"))
(allow mach-lookup (global-name
  "com.apple.system.opendirectoryd.libinfo" "com.apple.system.opendirectoryd.membership"
  "com.apple.system.notification_center" "com.apple.system.logger" "com.apple.logd" "com.apple.bsd.dirhelper"
  "com.apple.trustd.agent" "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"
  "com.apple.cfprefsd.agent" "com.apple.cfprefsd.daemon" "com.apple.FSEvents" "com.apple.MTLCompilerService"))
(allow network-bind network-inbound (local ip "localhost:*"))
"#;

/// After the rules for files, which hide `/dev`.
const DEVICES: &str = r#"(allow file-read-metadata)
(allow file-read* file-write-data file-ioctl
  (literal "/dev/ptmx" "/dev/dtracehelper" "/dev/stdin" "/dev/stdout" "/dev/stderr") (subpath "/dev/fd") (regex #"^/dev/ttys[0-9]+$"))
(allow file-ioctl (literal "/dev/tty"))
(deny file-ioctl (ioctl-command TIOCSTI))
"#;

pub fn render_seatbelt_profile(policy: &Policy) -> Result<String, Error> {
    let mut profile = PREAMBLE.to_owned();
    let rules: BTreeMap<_, _> = policy.rules.absent.iter().chain(&policy.rules.by_path).collect();
    for (path, rule) in rules {
        let path = quote_path(path)?;
        let (files, sockets) =
            (format!("(subpath {path})"), format!("(remote unix-socket (subpath {path}))"));
        profile += &match rule.access {
            Access::Writable => format!(
                "(allow file-read* file-write* {files})\n(deny file-write-unlink (literal {path}))\n\
                 (allow network-bind (local unix-socket {files}))\n(allow network-outbound {sockets})\n"
            ),
            Access::ReadOnly => format!("(allow file-read* {files})\n(deny file-write* {files})\n"),
            Access::Private | Access::Hidden => {
                format!("(deny file-read* file-write* {files})\n(deny network-outbound {sockets})\n")
            }
        };
    }
    profile += DEVICES;
    let agent_sockets = quote_path(&policy.agent_socket_directory)?;
    profile += &format!("(allow network-outbound (remote unix-socket (subpath {agent_sockets})))\n");
    profile += &match policy.proxy_port {
        Some(port) => format!("(allow network-outbound (remote tcp \"localhost:{port}\"))\n"),
        None => {
            "(allow network-outbound (remote ip) (literal \"/private/var/run/mDNSResponder\"))\n".to_owned()
        }
    };
    Ok(profile)
}

fn quote_path(path: &Path) -> Result<String, Error> {
    let text = path.to_str().ok_or_else(|| Error::Setup(format!("{} is not UTF-8", path.display())))?;
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}
