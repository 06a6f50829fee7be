//! Behavior with namespaces, other users and non-dumpable processes.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sealpoint_platform::{
    Process, ProcessTree, Signer, become_subreaper, find_processes_by_arguments, harden_process,
    receive_with_descriptors, send_with_descriptor, suspended_time,
};

use crate::process::CONNECT_SCRIPT;
use crate::process_tree::{CLIENT_SCRIPT, connect_client, owns_connection};
use crate::support::{
    PYTHON, TEST_TIMEOUT, TestChild, create_temp_directory, python_command, run_in_subprocess, run_shell,
    run_unprivileged, wait_until,
};

/// `prctl(PR_SET_DUMPABLE, 0)`
const SET_NON_DUMPABLE: &str = "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)";

#[test]
fn stale_handle_does_not_match_reused_pid() {
    run_in_subprocess(&["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"], || {
        let first = TestChild::start_cat("/bin/cat");
        let stale_process = first.process();
        let image = stale_process.image();
        drop(first);
        fs::write("/proc/sys/kernel/ns_last_pid", (stale_process.pid() - 1).to_string()).unwrap();
        let mut second = TestChild::start_cat("/bin/cat");

        assert_eq!(second.process().pid(), stale_process.pid());
        assert_ne!(second.process().id(), stale_process.id());
        assert!(!stale_process.is_alive() && !image.is_current() && !stale_process.image().is_current());
        assert!(stale_process.parent().is_err() && stale_process.kill().is_err());
        assert_eq!(stale_process.identify().signer, Signer::Unidentified);
        assert_eq!(second.exchange_line("alive"), "alive");
    });
}

#[test]
fn other_users_process_is_rejected_as_peer_and_not_listed() {
    let as_root: &[&str] = if rustix::process::geteuid().is_root() {
        &[]
    } else {
        &["unshare", "--map-root-user", "--map-auto"]
    };
    run_in_subprocess(as_root, || {
        let (_temp_directory, directory) = create_temp_directory();
        let path = directory.join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        run_shell(&directory, "chmod 777 . socket");
        let arguments = ["-uc".as_ref(), CONNECT_SCRIPT.as_ref(), path.as_os_str()];
        let _client =
            TestChild::start_and_wait(Command::new("setpriv").args(["--reuid=1", PYTHON]).args(arguments));
        let error = Process::from_socket_peer(listener.accept().unwrap().0.as_fd()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        assert!(find_processes_by_arguments(&arguments).is_empty());
    });
}

#[test]
fn non_dumpable_peer_is_tracked_but_unidentified() {
    run_unprivileged(|| {
        harden_process().unwrap();
        let (_temp_directory, directory) = create_temp_directory();
        let path = directory.join("socket");
        let listener = UnixListener::bind(&path).unwrap();
        let set_non_dumpable_once =
            format!("import ctypes, os; os.getenv('AGAIN') or {SET_NON_DUMPABLE}; os.putenv('AGAIN', '1')");
        let code =
            format!("{set_non_dumpable_once}; {CONNECT_SCRIPT}; os.execv(sys.executable, sys.orig_argv)");
        let mut client = TestChild::start_and_wait(python_command(&code).arg(&path));

        let peer = Process::from_socket_peer(listener.accept().unwrap().0.as_fd()).unwrap();
        let (image, identity) = (peer.image(), peer.identify());
        assert_eq!((identity.signer, identity.pid), (Signer::Unidentified, client.child.id()));
        assert_eq!(identity.ancestors[0].pid, std::process::id());
        let found =
            find_processes_by_arguments(&identity.command[1..].iter().map(OsStr::new).collect::<Vec<_>>());
        assert_eq!(found[0].id(), peer.id());
        assert!(image.is_current());
        client.exchange_line("");
        assert!(!image.is_current());
        assert_eq!(peer.identify().command, identity.command);
    });
}

#[test]
fn hardened_process_is_unreadable() {
    run_unprivileged(|| {
        let mut read_environ = python_command(&format!("open('/proc/{}/environ')", std::process::id()));
        assert!(read_environ.output().unwrap().status.success());
        harden_process().unwrap();
        assert!(!read_environ.output().unwrap().status.success());
    });
}

#[test]
fn hardening_fails_under_a_tracer() {
    run_in_subprocess(&["strace", "-o", "/dev/null"], || {
        assert_eq!(harden_process().unwrap_err().kind(), ErrorKind::PermissionDenied);
    });
}

#[test]
fn suspended_time_reflects_boot_clock_offset() {
    run_in_subprocess(&["unshare", "--map-root-user", "--time", "--boottime=1000000000", "--fork"], || {
        assert!(suspended_time() > Duration::from_secs(999_999_999));
    });
}

#[test]
fn reparented_orphan_matches_until_non_dumpable() {
    run_unprivileged(|| {
        harden_process().unwrap();
        become_subreaper().unwrap();
        let mut orphan = TestChild::start(&mut python_command(CLIENT_SCRIPT));
        let parent = orphan.process();
        orphan.exchange_line("os.fork() and os._exit(0)");
        wait_until(|| !parent.is_alive());
        let (process_tree, listener) =
            (ProcessTree::new(std::process::id()), TcpListener::bind("127.0.0.1:0").unwrap());
        let accepted = connect_client(&mut orphan, "127.0.0.1", &listener);
        assert!(owns_connection(&process_tree, &accepted));
        orphan.exchange_line(SET_NON_DUMPABLE);
        assert!(!owns_connection(&process_tree, &accepted));
    });
}

#[test]
fn descriptor_exhaustion_still_reports_exit_and_truncation() {
    run_in_subprocess(&[], || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let child = TestChild::start_cat("cat");
        let process = child.process();
        let (sender, receiver) = UnixStream::pair().unwrap();
        send_with_descriptor(sender.as_fd(), b"x", io::stdin().as_fd()).unwrap();
        setrlimit(Resource::Nofile, Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) }).unwrap();

        assert!(receive_with_descriptors(receiver.as_fd(), &mut [0], &mut VecDeque::new()).is_err());
        runtime.block_on(async {
            assert!(tokio::time::timeout(Duration::from_millis(50), process.wait_for_exit()).await.is_err());
            process.kill().unwrap();
            tokio::time::timeout(TEST_TIMEOUT, process.wait_for_exit()).await.unwrap();
        });
    });
}

#[test]
fn process_name_cannot_spoof_parent_pid() {
    let mut child = TestChild::start(&mut python_command(CLIENT_SCRIPT));
    child.exchange_line(r"open('/proc/self/comm', 'wb').write(b'\xff) R 1 \n(')");
    assert_eq!(child.process().parent().unwrap().pid(), std::process::id());
}
