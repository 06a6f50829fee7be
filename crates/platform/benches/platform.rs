//! Benchmarks the calls on the request path: `cargo bench -p sealpoint-platform`.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use sealpoint_platform::{Process, ProcessTree, find_processes_by_arguments, suspended_time};
use sha2::{Digest, Sha256};

const LARGE_FILE_SIZE: usize = 200 << 20;

/// For each byte on standard input, replaces one of its open connections at random.
const CLIENT_SCRIPT: &str = "
import random, socket, sys
connections = [None] * int(sys.argv[2])
while sys.stdin.buffer.read(1):
    index = random.randrange(len(connections))
    connections[index] = None
    connections[index] = socket.create_connection(('127.0.0.1', int(sys.argv[1])))";

fn main() -> io::Result<()> {
    let image = Process::open(std::process::id())?.image();
    print_median("Image::is_current", (0..10_000).map(|_| measure_time(|| image.is_current())));
    print_median("suspended_time", (0..10_000).map(|_| measure_time(suspended_time)));
    print_median(
        "find_processes_by_arguments",
        (0..20).map(|_| measure_time(|| find_processes_by_arguments(&["none".as_ref()]))),
    );
    for connection_count in [1, 50] {
        bench_connections(connection_count)?;
    }
    bench_identify("a packaged program", "/bin/cat".as_ref())?;

    let directory = tempfile::tempdir()?;
    let large_path = directory.path().join("large");
    fs::copy("/bin/cat", &large_path)?;
    File::options().append(true).open(&large_path)?.write_all(&vec![1; LARGE_FILE_SIZE])?;
    let bytes = fs::read(&large_path)?;
    print_median("SHA-256 of 200 MiB in memory", [measure_time(|| Sha256::digest(&bytes))]);
    bench_identify("a 200 MiB program", &large_path)
}

fn bench_connections(connection_count: usize) -> io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let arguments =
        ["-c", CLIENT_SCRIPT, &listener.local_addr()?.port().to_string(), &connection_count.to_string()];
    let mut client = spawn_piped(Command::new("/usr/bin/python3").args(arguments))?;
    let process_tree = ProcessTree::new(std::process::id());
    let (mut cached_times, mut uncached_times) = (Vec::new(), Vec::new());
    for _ in 0..2000 {
        send_newline(&mut client)?;
        let (accepted, _) = listener.accept()?;
        let measure_lookup = |process_tree: &ProcessTree| {
            measure_time(|| assert!(matches!(process_tree.owns_connection(accepted.as_fd()), Ok(true))))
        };
        cached_times.push(measure_lookup(&process_tree));
        uncached_times.push(measure_lookup(&ProcessTree::new(std::process::id())));
    }
    print_median(&format!("owns_connection, same owner, {connection_count} open"), cached_times);
    print_median(&format!("owns_connection, new owner, {connection_count} open"), uncached_times);
    client.wait().map(drop)
}

/// `program` is `cat` or a copy of it.
fn bench_identify(label: &str, program: &Path) -> io::Result<()> {
    let mut child = spawn_piped(&mut Command::new(program))?;
    send_newline(&mut child)?;
    child.stdout.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut [0])?;
    let process = Process::open(child.id())?;
    let identify = || measure_time(|| assert!(process.identify().sha256.is_some()));
    print_median(&format!("identify {label}, first"), [identify()]);
    print_median(&format!("identify {label}, again"), (0..100).map(|_| identify()));
    child.wait().map(drop)
}

fn spawn_piped(command: &mut Command) -> io::Result<Child> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()
}

fn send_newline(child: &mut Child) -> io::Result<()> {
    child.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?.write_all(b"\n")
}

fn measure_time<T>(operation: impl FnOnce() -> T) -> Duration {
    let start_time = Instant::now();
    black_box(operation());
    start_time.elapsed()
}

fn print_median(label: &str, times: impl IntoIterator<Item = Duration>) {
    let mut times: Vec<_> = times.into_iter().collect();
    times.sort();
    println!("{label:44} {:>9.1?}  (median of {})", times[times.len() / 2], times.len());
}
