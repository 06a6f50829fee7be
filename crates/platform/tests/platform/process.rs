use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use sealpoint_platform::{Process, find_processes_by_arguments};
use tokio::time::timeout;

use crate::support::{TEST_TIMEOUT, TestChild, create_temp_directory, python_command, wait_until};

pub(crate) const CONNECT_SCRIPT: &str =
    "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); print(); input()";

#[test]
fn process_id_is_stable_and_parent_is_resolved() {
    let (child, sibling) = (TestChild::start_cat("cat"), TestChild::start_cat("cat"));
    assert_eq!(child.process().id(), child.process().id());
    assert_ne!(child.process().id(), sibling.process().id());
    assert_eq!(child.process().parent().unwrap().id(), Process::open(std::process::id()).unwrap().id());
}

#[test]
fn open_rejects_process_group_ids() {
    for pid in [0, u32::MAX, 1 << 31] {
        assert!(Process::open(pid).is_err(), "{pid}");
    }
}

#[test]
fn the_peer_of_a_socket_is_the_process_that_connected() {
    let (_temp_directory, directory) = create_temp_directory();
    let listener = UnixListener::bind(directory.join("socket")).unwrap();
    let client = TestChild::start_and_wait(python_command(CONNECT_SCRIPT).arg(directory.join("socket")));
    let (socket, _) = listener.accept().unwrap();
    assert_eq!(Process::from_socket_peer(socket.as_fd()).unwrap().id(), client.process().id());
    drop(client);
    assert!(Process::from_socket_peer(socket.as_fd()).is_err());
}

#[tokio::test]
async fn exit_wakes_all_waiters_and_zombie_is_not_alive() {
    let child = TestChild::start_cat("cat");
    let process = Arc::new(child.process());
    let image = process.image();
    let waiters = [process.clone(), process.clone()]
        .map(|process| tokio::spawn(async move { process.wait_for_exit().await }));
    assert!(timeout(Duration::from_millis(50), process.wait_for_exit()).await.is_err());
    assert!(process.is_alive() && image.is_current());

    process.kill().unwrap();
    for waiter in waiters {
        timeout(TEST_TIMEOUT, waiter).await.unwrap().unwrap();
    }
    assert!(!process.is_alive() && !image.is_current() && process.parent().is_err());
    drop(child);
    timeout(TEST_TIMEOUT, process.wait_for_exit()).await.unwrap();
}

#[test]
fn identical_exec_invalidates_image() {
    let script = r#"echo; read _; exec /bin/sh -c "$0" "$0""#;
    let mut child = TestChild::start_and_wait(Command::new("/bin/sh").args(["-c", script, script]));
    let process = child.process();
    let (image, command) = (process.image(), process.identify().command);
    assert!(image.is_current() && image.is_current());
    child.exchange_line("");
    assert!(!image.is_current());
    assert!(process.is_alive() && process.image().is_current());
    assert_eq!(process.identify().command, command);
}

#[test]
fn fork_and_mmap_preserve_image() {
    let mut child = TestChild::start_and_wait(&mut python_command(
        "import os; print(); input(); os.system('true'); import ssl; print(); input()",
    ));
    let image = child.process().image();
    child.exchange_line("");
    assert!(image.is_current());
}

#[test]
fn processes_are_found_by_their_exact_arguments() {
    let marker = format!("marker-{}", std::process::id());
    let arguments = ["-c", "echo; read _", "", &marker].map(OsStr::new);
    let expected = TestChild::start_and_wait(Command::new("/bin/sh").args(arguments));
    let _with_extra_argument = TestChild::start_and_wait(Command::new("/bin/sh").args(arguments).arg("more"));
    let _without_empty_argument =
        TestChild::start_and_wait(Command::new("/bin/sh").args(&arguments[..2]).arg(&marker));
    let found = find_processes_by_arguments(&arguments);
    assert_eq!(found.iter().map(Process::id).collect::<Vec<_>>(), [expected.process().id()]);
    found[0].kill().unwrap();
    wait_until(|| find_processes_by_arguments(&arguments).is_empty());
}
