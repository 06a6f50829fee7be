//! Enforces the rules for files with mounts. See `mount_setattr(2)`, `open_tree(2)` and `move_mount(2)`.

use std::{
    ffi::{CStr, CString},
    fs::{self, File},
    io::{self, ErrorKind},
    os::{
        fd::{AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::{
            ffi::OsStrExt,
            fs::{OpenOptionsExt, symlink},
        },
    },
    path::{Path, PathBuf},
};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::FileType;

use super::{
    plan::Plan,
    syscall::{add_context, check_status},
};
use crate::Access;

const READ_ONLY: u64 = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
/// Stands in for every hidden file. It stays linked, or a nested sandbox could not mount over those files.
const EMPTY_FILE: &str = "/dev/.empty";
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// A copy of a part of the file tree that is not attached anywhere yet.
struct DetachedMount(OwnedFd);

/// Keeps later mounts on the host from appearing, writable, inside.
pub(super) fn stop_propagation() -> io::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: 0, attr_clr: 0, propagation: libc::MS_PRIVATE, userns_fd: 0 };
    set_mount_attributes(libc::AT_FDCWD, c"/", libc::AT_RECURSIVE, attributes)
}

pub(super) fn apply_plan(plan: &Plan) -> io::Result<()> {
    // Every source is copied first, while the host's tree is still visible and writable.
    let sources: Vec<_> =
        plan.rules.iter().map(|(path, access)| clone_rule_source(path, *access)).collect::<Result<_, _>>()?;
    let overlays = plan.overlays.iter().map(|(path, source)| {
        Ok((path, DetachedMount::clone_tree(source, READ_ONLY).map_err(add_context(source.display()))?))
    });
    let overlays: Vec<_> = overlays.collect::<io::Result<_>>()?;
    let terminal = find_terminal().and_then(|path| DetachedMount::clone_tree(&path, MOUNT_ATTR_RDONLY).ok());

    let root = Path::new("/");
    if !plan.rules.contains(&(root.into(), Access::Writable)) {
        add_mount_flags(libc::AT_FDCWD, c"/", libc::AT_RECURSIVE, READ_ONLY)
            .map_err(add_context("cannot make / read-only"))?;
    }
    populate_devices(terminal).map_err(add_context("cannot populate /dev"))?;
    let mut hidden_directories = Vec::new();
    for ((path, access), source) in plan.rules.iter().zip(sources) {
        let result = match (access, source) {
            _ if path == root || path == Path::new("/dev") => Ok(()),
            (_, Some(source)) => source.attach(path),
            // Removed since the policy was built.
            (Access::Writable | Access::ReadOnly, None) => Ok(()),
            (Access::Private, None) => mount_private_directory(path),
            (Access::Hidden, None) if path.is_dir() => {
                hidden_directories.push(path);
                mount_filesystem(c"tmpfs", path, libc::MS_NODEV, c"mode=700")
            }
            (Access::Hidden, None) if path.exists() => {
                DetachedMount::clone_tree(EMPTY_FILE.as_ref(), READ_ONLY)?.attach(path)
            }
            (Access::Hidden, None) => Ok(()),
        };
        result.map_err(add_context(format_args!("cannot make {} {access}", path.display())))?;
    }
    for (path, source) in overlays {
        source.attach(path).map_err(add_context(format_args!("cannot overlay {}", path.display())))?;
    }
    for (link, target) in plan.aliases.iter().filter(|(link, _)| fs::symlink_metadata(link).is_err()) {
        // Without the link, the target still has its own name.
        let _ = link.parent().map(fs::create_dir_all).map(|_| symlink(target, link));
    }
    for directory in hidden_directories {
        add_mount_flags(libc::AT_FDCWD, &to_c_string(directory)?, 0, READ_ONLY)?;
    }
    Ok(())
}

fn clone_rule_source(path: &Path, access: Access) -> io::Result<Option<DetachedMount>> {
    let flags = match access {
        Access::Private | Access::Hidden => return Ok(None),
        Access::ReadOnly => READ_ONLY,
        // A device stays writable on a read-only mount, which only keeps root from changing its mode.
        Access::Writable if path.starts_with("/dev") && !path.starts_with("/dev/shm") => MOUNT_ATTR_RDONLY,
        Access::Writable => MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
    };
    match DetachedMount::clone_tree(path, flags) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(add_context(path.display())),
    }
}

fn find_terminal() -> Option<PathBuf> {
    let mut paths = (0..3).filter_map(|descriptor| fs::read_link(format!("/proc/self/fd/{descriptor}")).ok());
    paths.find(|path| path.starts_with("/dev/pts"))
}

/// A new `devpts` has none of the user's other terminals. The session's own is `/dev/console`, where `ttyname`
/// finds it.
fn populate_devices(terminal: Option<DetachedMount>) -> io::Result<()> {
    mount_filesystem(c"tmpfs", "/dev".as_ref(), libc::MS_NODEV, c"mode=755")?;
    fs::create_dir("/dev/pts")?;
    mount_filesystem(c"devpts", "/dev/pts".as_ref(), libc::MS_NOEXEC, c"newinstance,ptmxmode=666,mode=620")?;
    DEVICE_LINKS.iter().try_for_each(|(link, target)| symlink(target, link))?;
    File::options().write(true).create_new(true).mode(0o400).open(EMPTY_FILE)?;
    terminal.map_or(Ok(()), |terminal| terminal.attach("/dev/console".as_ref()))
}

fn mount_private_directory(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    let is_shared = ["/tmp", "/var/tmp", "/dev/shm"].iter().any(|shared| path == Path::new(shared));
    let options = match path.to_str() {
        _ if is_shared => c"mode=1777",
        Some("/run") => c"mode=755",
        _ => c"mode=700",
    };
    mount_filesystem(c"tmpfs", path, libc::MS_NODEV, options)
}

impl DetachedMount {
    #[allow(unsafe_code)]
    fn clone_tree(path: &Path, mount_flags: u64) -> io::Result<Self> {
        let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE.cast_unsigned();
        let path = to_c_string(path)?;
        // SAFETY: the path outlives the call, and the result is a new descriptor that nothing else owns.
        let tree = unsafe {
            let descriptor =
                check_status(libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, path.as_ptr(), flags))?;
            OwnedFd::from_raw_fd(descriptor as RawFd)
        };
        add_mount_flags(tree.as_raw_fd(), c"", libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, mount_flags)?;
        Ok(Self(tree))
    }

    /// Creates the mount point if `path` is inside a private or hidden directory.
    #[allow(unsafe_code)]
    fn attach(self, path: &Path) -> io::Result<()> {
        if !path.exists() {
            if FileType::from_raw_mode(rustix::fs::fstat(&self.0)?.st_mode).is_dir() {
                fs::create_dir_all(path)?;
            } else {
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                File::create_new(path)?;
            }
        }
        let (source, path) = (self.0.as_raw_fd(), to_c_string(path)?);
        // SAFETY: both strings and the descriptor outlive the call.
        let status = unsafe {
            libc::syscall(
                libc::SYS_move_mount,
                source,
                c"".as_ptr(),
                libc::AT_FDCWD,
                path.as_ptr(),
                libc::MOVE_MOUNT_F_EMPTY_PATH,
            )
        };
        check_status(status).map(drop)
    }
}

#[allow(unsafe_code)]
fn mount_filesystem(kind: &CStr, path: &Path, flags: libc::c_ulong, options: &CStr) -> io::Result<()> {
    let path = to_c_string(path)?;
    // SAFETY: every string outlives the call.
    let status = unsafe {
        libc::mount(
            kind.as_ptr(),
            path.as_ptr(),
            kind.as_ptr(),
            flags | libc::MS_NOSUID,
            options.as_ptr().cast(),
        )
    };
    check_status(status).map(drop)
}

fn add_mount_flags(
    directory: RawFd,
    path: &CStr,
    lookup_flags: libc::c_int,
    mount_flags: u64,
) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set: mount_flags, attr_clr: 0, propagation: 0, userns_fd: 0 };
    set_mount_attributes(directory, path, lookup_flags, attributes)
}

#[allow(unsafe_code)]
fn set_mount_attributes(
    directory: RawFd,
    path: &CStr,
    lookup_flags: libc::c_int,
    attributes: libc::mount_attr,
) -> io::Result<()> {
    let size = size_of_val(&attributes);
    // SAFETY: the kernel reads the path and `size` bytes of the attributes, which outlive the call.
    let status = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            directory,
            path.as_ptr(),
            lookup_flags,
            &raw const attributes,
            size,
        )
    };
    check_status(status).map(drop)
}

fn to_c_string(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}
