use std::io;

/// Converts a nonzero libc return value to the error in `errno`.
pub(super) fn check_status(status: libc::c_int) -> io::Result<()> {
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
