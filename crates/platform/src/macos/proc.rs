//! Reads process information by PID. Call these through `Process::read_checked` to guard against PID reuse.

use std::ffi::{OsStr, OsString, c_char, c_int};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use libproc::processes::{ProcFilter, pids_by_type};

use super::status::check_status;

/// From XNU's `bsd/sys/proc_info.h`, as is [`UniqueIds`]. The SDK omits this flavor.
const PROC_PIDUNIQIDENTIFIERINFO: c_int = 17;
const PROC_FLAG_TRACED: u32 = 2;

/// `struct proc_uniqidentifierinfo`
#[repr(C)]
pub(super) struct UniqueIds {
    executable_uuid: [u8; 16],
    /// Never reused, and preserved across an exec.
    pub(super) process: u64,
    parent: u64,
    /// The audit token's PID version, which every exec changes.
    pub(super) version: u32,
    reserved: [u32; 5],
}

pub(crate) fn list_pids() -> Vec<u32> {
    pids_by_type(ProcFilter::All).unwrap_or_default()
}

pub(crate) fn list_children(pid: u32) -> Vec<u32> {
    pids_by_type(ProcFilter::ByParentProcess { ppid: pid }).unwrap_or_default()
}

#[allow(unsafe_code)]
pub(crate) fn read_command_line(pid: u32) -> io::Result<Vec<OsString>> {
    let mut mib = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid.cast_signed()];
    // `ARG_MAX`. With a smaller buffer, the kernel returns the end of the data instead of the start.
    let mut buffer = vec![0; 1 << 20];
    let mut length = buffer.len();
    // SAFETY: `mib` has three elements, and the kernel writes at most `length` bytes to `buffer`.
    check_status(unsafe {
        libc::sysctl(mib.as_mut_ptr(), 3, buffer.as_mut_ptr().cast(), &mut length, std::ptr::null_mut(), 0)
    })?;
    buffer.get(..length).and_then(parse_arguments).ok_or(io::ErrorKind::InvalidData.into())
}

#[allow(unsafe_code)]
pub(crate) fn read_working_directory(pid: u32) -> io::Result<PathBuf> {
    // SAFETY: this is the flavor's structure, and it holds only integers.
    let paths: libc::proc_vnodepathinfo = unsafe { read_pid_info(pid, libc::PROC_PIDVNODEPATHINFO) }?;
    Ok(decode_c_string(paths.pvi_cdir.vip_path.as_flattened()).into())
}

pub(crate) fn read_name(pid: u32) -> io::Result<String> {
    Ok(decode_c_string(&read_bsd_info(pid)?.pbsi_comm).to_string_lossy().into_owned())
}

pub(crate) fn read_parent_pid(pid: u32) -> io::Result<u32> {
    Ok(read_bsd_info(pid)?.pbsi_ppid)
}

pub(crate) fn read_effective_uid(pid: u32) -> io::Result<u32> {
    Ok(read_bsd_info(pid)?.pbsi_uid)
}

pub(crate) fn is_traced() -> io::Result<bool> {
    Ok(read_bsd_info(std::process::id())?.pbsi_flags & PROC_FLAG_TRACED != 0)
}

/// Works for any user's process. Fails for a zombie.
#[allow(unsafe_code)]
pub(super) fn read_unique_ids(pid: u32) -> io::Result<UniqueIds> {
    // SAFETY: this is the flavor's structure, and it holds only integers.
    unsafe { read_pid_info(pid, PROC_PIDUNIQIDENTIFIERINFO) }
}

#[allow(unsafe_code)]
fn read_bsd_info(pid: u32) -> io::Result<libc::proc_bsdshortinfo> {
    // SAFETY: this is the flavor's structure, and it holds only integers.
    unsafe { read_pid_info(pid, libc::PROC_PIDT_SHORTBSDINFO) }
}

/// `proc_pidinfo`, for flavors that the `libproc` crate lacks.
///
/// # Safety
///
/// Every bit pattern must be a valid `T`.
#[allow(unsafe_code)]
unsafe fn read_pid_info<T>(pid: u32, flavor: c_int) -> io::Result<T> {
    let mut info = MaybeUninit::<T>::zeroed();
    let size = size_of::<T>() as c_int;
    // SAFETY: the kernel writes at most `size` bytes.
    if unsafe { libc::proc_pidinfo(pid.cast_signed(), flavor, 0, info.as_mut_ptr().cast(), size) } != size {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: it is initialized, and the caller guarantees that every bit pattern is valid.
    Ok(unsafe { info.assume_init() })
}

/// Layout: argument count, executable path, padding, arguments, environment.
fn parse_arguments(buffer: &[u8]) -> Option<Vec<OsString>> {
    let (count, strings) = buffer.split_first_chunk()?;
    // Skipping all NULs would drop an empty first argument and expose an environment variable instead.
    let path_length = (strings.iter().position(|&byte| byte == 0)? + 1).next_multiple_of(size_of::<usize>());
    let arguments = strings.get(path_length..)?.split(|&byte| byte == 0);
    Some(
        arguments
            .take(u32::from_ne_bytes(*count) as usize)
            .map(|argument| OsStr::from_bytes(argument).to_owned())
            .collect(),
    )
}

fn decode_c_string(text: &[c_char]) -> OsString {
    OsString::from_vec(text.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect())
}
