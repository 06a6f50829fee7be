//! Landlock: scopes for signals and abstract sockets, and the rules for files where mounts are unavailable.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, NetPort, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};

use super::plan::Plan;
use crate::{Access, Confinement};

/// Linux 6.2, the first to restrict `truncate`.
const MIN_FILE_ABI: i64 = 3;
const MIN_TCP_ABI: i64 = 4;
const MIN_SCOPE_ABI: i64 = 6;
const MIN_UNIX_SOCKET_ABI: i64 = 9;
/// Private in a mount namespace. Here they are shared, because terminals and semaphores need them.
const SHARED_DEVICES: [&str; 3] = ["/dev/ptmx", "/dev/pts", "/dev/shm"];

/// What `confinement` does not provide on this kernel.
pub fn list_limitations(confinement: Confinement) -> Vec<&'static str> {
    let (version, is_landlock) = (get_abi_version(), confinement == Confinement::Landlock);
    let limitations = [
        (is_landlock, "only clients that honour the proxy variables reach the gateway"),
        (
            is_landlock,
            "git hooks and other executed files in writable directories are reported at exit, not read-only",
        ),
        (is_landlock, "your other terminals and all loopback ports, the console's included, are reachable"),
        (is_landlock, "/tmp is unavailable (TMPDIR is set), and nested sandboxes fail"),
        (
            is_landlock && version < MIN_UNIX_SOCKET_ABI,
            "Unix sockets such as D-Bus's and Docker's are reachable, and can run commands outside (needs Landlock ABI 9)",
        ),
        (
            version < MIN_SCOPE_ABI,
            "signals can reach your other processes (needs Landlock ABI 6, in Linux 6.12)",
        ),
    ];
    limitations.into_iter().filter_map(|(applies, limitation)| applies.then_some(limitation)).collect()
}

/// Adds no rule for files: any such rule forbids `mount`, which nested sandboxes need.
pub(super) fn restrict_scopes() -> io::Result<()> {
    if get_abi_version() < MIN_SCOPE_ABI {
        return Ok(());
    }
    let restrict = || Ruleset::default().scope(Scope::from_all(ABI::V6))?.create()?.restrict_self();
    restrict().map(drop).map_err(io::Error::other)
}

pub(super) fn restrict_files(plan: &Plan) -> io::Result<()> {
    let required = if plan.proxy_port.is_some() { MIN_TCP_ABI } else { MIN_FILE_ABI };
    match get_abi_version() {
        ..=0 => return Err(io::Error::other("Landlock is disabled or blocked")),
        version if version < required => {
            return Err(io::Error::other(format!(
                "the kernel has Landlock ABI {version}, and {required} is required"
            )));
        }
        _ => {}
    }
    enforce_grants(list_grants(plan), plan.proxy_port).map_err(io::Error::other)
}

fn enforce_grants(
    grants: Vec<(PathBuf, BitFlags<AccessFs>)>,
    proxy_port: Option<u16>,
) -> Result<(), RulesetError> {
    let mut ruleset =
        Ruleset::default().handle_access(AccessFs::from_all(ABI::V9))?.scope(Scope::from_all(ABI::V6))?;
    if proxy_port.is_some() {
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    let mut ruleset = ruleset.create()?;
    for (path, rights) in grants {
        // A path that cannot be opened gets no rights.
        let Ok(descriptor) = PathFd::new(&path) else { continue };
        let rights = if path.is_dir() { rights } else { rights & AccessFs::from_file(ABI::V9) };
        ruleset = ruleset.add_rule(PathBeneath::new(descriptor, rights))?;
    }
    if let Some(port) = proxy_port {
        ruleset = ruleset.add_rule(NetPort::new(port, AccessNet::ConnectTcp))?;
    }
    ruleset.restrict_self().map(drop)
}

fn list_grants(plan: &Plan) -> Vec<(PathBuf, BitFlags<AccessFs>)> {
    let mut rules: BTreeMap<_, _> =
        plan.rules.iter().map(|(path, access)| (path.as_path(), *access)).collect();
    // Only nested sandboxes write there.
    rules.retain(|path, _| !path.starts_with("/proc"));
    // Names can be listed everywhere, since a right on a directory extends to all that is in it.
    let mut grants = vec![(PathBuf::from("/"), AccessFs::ReadDir.into())];
    collect_grants(&rules, "/".as_ref(), Access::ReadOnly, &mut grants);
    for (path, access) in &rules {
        collect_grants(&rules, path, *access, &mut grants);
    }
    grants.extend(SHARED_DEVICES.map(|path| (path.into(), get_rights(Access::Writable))));
    grants.extend(fs::canonicalize("/etc/resolv.conf").map(|path| (path, get_rights(Access::ReadOnly))));
    grants.push((plan.agent_socket_directory.clone(), AccessFs::ResolveUnix.into()));
    grants
}

/// Landlock only grants. To hide a path, the entries beside it and beside each of its parents are granted.
fn collect_grants(
    rules: &BTreeMap<&Path, Access>,
    path: &Path,
    access: Access,
    grants: &mut Vec<(PathBuf, BitFlags<AccessFs>)>,
) {
    if !access.is_visible() {
        return;
    }
    let mut inner_rules = rules.range::<&Path, _>(path..).take_while(|(inner, _)| inner.starts_with(path));
    // No file could be created in a directory that is split, so a writable one is split only for a secret.
    let must_split = inner_rules.any(|(inner, inner_access)| match (access, inner_access) {
        (Access::Writable, Access::Hidden) => inner.is_dir() || inner.is_file(),
        (Access::Writable, _) => false,
        (_, inner_access) => !inner_access.is_visible(),
    });
    if !must_split {
        grants.push((path.to_owned(), get_rights(access)));
        return;
    }
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let inner = entry.path();
        if entry.file_type().is_ok_and(|kind| !kind.is_symlink()) && !rules.contains_key(inner.as_path()) {
            collect_grants(rules, &inner, access, grants);
        }
    }
}

fn get_rights(access: Access) -> BitFlags<AccessFs> {
    if access == Access::Writable {
        AccessFs::from_all(ABI::V9) & !(AccessFs::MakeBlock | AccessFs::MakeChar)
    } else {
        AccessFs::from_read(ABI::V9)
    }
}

/// Negative if Landlock is unavailable. The `landlock` crate reveals the version only after restricting.
#[allow(unsafe_code)]
fn get_abi_version() -> i64 {
    const CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the kernel reads no attributes and creates no descriptor.
    unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0_usize,
            CREATE_RULESET_VERSION,
        )
    }
}
