use std::net::{TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::process::Command;

use sealpoint_platform::{ProcessTree, harden_process};

use crate::support::{PYTHON, TestChild, python_command, run_unprivileged};

/// Executes each input line, then prints an empty line.
pub(crate) const CLIENT_SCRIPT: &str = "
import ctypes, os, socket, sys
connections = []
for line in sys.stdin: exec(line); print()";

/// Connects `client` to `listener` at `host`, and returns the accepted socket.
pub(crate) fn connect_client(client: &mut TestChild, host: &str, listener: &TcpListener) -> TcpStream {
    let port = listener.local_addr().unwrap().port();
    client.exchange_line(&format!("connections.append(socket.create_connection(('{host}', {port})))"));
    listener.accept().unwrap().0
}

pub(crate) fn owns_connection(process_tree: &ProcessTree, accepted: &TcpStream) -> bool {
    process_tree.owns_connection(accepted.as_fd()).unwrap()
}

/// Spawns a shell whose grandchild runs `CLIENT_SCRIPT`.
fn spawn_nested_client() -> TestChild {
    let script = r#"("$0" -u -c "$1"; true); true"#;
    TestChild::start(Command::new("/bin/sh").args(["-c", script, PYTHON, CLIENT_SCRIPT]))
}

#[test]
fn only_descendants_match_for_every_address_family() {
    run_unprivileged(|| {
        harden_process().unwrap();
        let (mut descendant, mut unrelated) =
            (spawn_nested_client(), TestChild::start(&mut python_command(CLIENT_SCRIPT)));
        let process_tree = ProcessTree::new(descendant.child.id());
        for (listen_address, host) in [
            ("127.0.0.1:0", "127.0.0.1"),
            ("127.0.0.1:0", "::ffff:127.0.0.1"),
            ("[::ffff:127.0.0.1]:0", "127.0.0.1"),
            ("[::1]:0", "::1"),
        ] {
            let listener = TcpListener::bind(listen_address).unwrap();
            assert!(
                owns_connection(&process_tree, &connect_client(&mut descendant, host, &listener)),
                "{host} to {listen_address}"
            );
            assert!(
                !owns_connection(&process_tree, &connect_client(&mut unrelated, host, &listener)),
                "{host} to {listen_address}"
            );
        }
    });
}

#[test]
fn root_process_is_excluded() {
    let mut root = TestChild::start(&mut python_command(CLIENT_SCRIPT));
    let accepted = connect_client(&mut root, "127.0.0.1", &TcpListener::bind("127.0.0.1:0").unwrap());
    assert!(!owns_connection(&ProcessTree::new(root.child.id()), &accepted));
    assert!(owns_connection(&ProcessTree::new(std::process::id()), &accepted));
}

#[test]
fn connections_match_in_any_order_until_closed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TestChild::start(&mut python_command(CLIENT_SCRIPT));
    let process_tree = ProcessTree::new(std::process::id());
    let accepted: Vec<_> = (0..100).map(|_| connect_client(&mut client, "127.0.0.1", &listener)).collect();
    for index in [99, 0, 20, 21, 5] {
        assert!(owns_connection(&process_tree, &accepted[index]), "{index}");
    }
    client.exchange_line("connections[5].close()");
    let replacement = connect_client(&mut client, "127.0.0.1", &listener);
    assert!(!owns_connection(&process_tree, &accepted[5]));
    assert!(owns_connection(&process_tree, &replacement));
}
