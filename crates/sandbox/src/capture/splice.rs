//! Moves bytes between TCP sockets without copying them to user space.

use std::{
    io::{self, PipeReader, PipeWriter},
    os::fd::{AsFd, BorrowedFd},
    sync::{Mutex, PoisonError},
};

use tokio::{io::Interest, net::TcpStream};

/// The default of `fs.pipe-max-size`.
#[cfg(target_os = "linux")]
const PIPE_BYTES: usize = 1 << 20;
const MAX_IDLE_PIPES: usize = 4;

/// Empty pipes. A connection holds one only while it has data in transit, because pipes count toward a per-user limit.
static IDLE_PIPES: Mutex<Vec<(PipeReader, PipeWriter)>> = Mutex::new(Vec::new());

/// Transfers data until `source` reaches end of file, then shuts `destination` down for writing.
pub async fn splice_until_eof(source: &TcpStream, destination: &TcpStream) -> io::Result<()> {
    let lock_idle_pipes = || IDLE_PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    let return_pipe = |pipe| {
        let mut idle_pipes = lock_idle_pipes();
        if idle_pipes.len() < MAX_IDLE_PIPES {
            idle_pipes.push(pipe);
        }
    };
    loop {
        let fill_pipe = || {
            let pipe = lock_idle_pipes().pop().map_or_else(create_pipe, Ok)?;
            match splice(source.as_fd(), pipe.1.as_fd()) {
                Ok(byte_count) => Ok((pipe, byte_count)),
                Err(error) => {
                    return_pipe(pipe);
                    Err(error)
                }
            }
        };
        let (pipe, byte_count) = source.async_io(Interest::READABLE, fill_pipe).await?;
        let mut remaining = byte_count;
        while remaining > 0 {
            remaining -= destination
                .async_io(Interest::WRITABLE, || splice(pipe.0.as_fd(), destination.as_fd()))
                .await?;
        }
        return_pipe(pipe);
        if byte_count == 0 {
            return socket2::SockRef::from(destination).shutdown(std::net::Shutdown::Write);
        }
    }
}

fn create_pipe() -> io::Result<(PipeReader, PipeWriter)> {
    let pipe = io::pipe()?;
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    // SAFETY: the call takes no pointer. If it fails, the pipe keeps its default size.
    unsafe {
        libc::fcntl(std::os::fd::AsRawFd::as_raw_fd(&pipe.1), libc::F_SETPIPE_SZ, PIPE_BYTES as libc::c_int);
    }
    Ok(pipe)
}

#[cfg(target_os = "linux")]
fn splice(input: BorrowedFd<'_>, output: BorrowedFd<'_>) -> io::Result<usize> {
    use std::{os::fd::AsRawFd, ptr::null_mut};
    #[allow(unsafe_code)]
    // SAFETY: both descriptors are open, and null offsets are valid for sockets and pipes.
    let result = unsafe {
        libc::splice(
            input.as_raw_fd(),
            null_mut(),
            output.as_raw_fd(),
            null_mut(),
            PIPE_BYTES,
            libc::SPLICE_F_NONBLOCK,
        )
    };
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

#[cfg(not(target_os = "linux"))]
fn splice(_: BorrowedFd<'_>, _: BorrowedFd<'_>) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}
