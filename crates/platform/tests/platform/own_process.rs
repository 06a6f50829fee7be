use std::process::Command;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sealpoint_platform::{
    configure_child_process, detach_from_terminal, harden_process, is_session_leader, raise_descriptor_limit,
    suspended_time, uptime,
};

use crate::support::{capture_stdout, run_in_subprocess, wait_until};

#[test]
fn child_gets_inherited_limits() {
    run_in_subprocess(&[], || {
        let set_soft_limit =
            |resource, soft| setrlimit(resource, Rlimit { current: soft, ..getrlimit(resource) }).unwrap();
        set_soft_limit(Resource::Nofile, Some(100));
        set_soft_limit(Resource::Core, getrlimit(Resource::Core).maximum);
        let mut print_limits = Command::new("/bin/sh");
        print_limits.args(["-c", "ulimit -n; ulimit -c"]);
        let inherited = capture_stdout(&mut print_limits);

        harden_process().unwrap();
        raise_descriptor_limit();
        assert_ne!(getrlimit(Resource::Nofile).current, Some(100));
        configure_child_process(&mut print_limits);
        assert_eq!(capture_stdout(&mut print_limits), inherited);
    });
}

#[test]
fn detaching_starts_a_session() {
    run_in_subprocess(&[], || {
        assert!(!is_session_leader());
        detach_from_terminal().unwrap();
        assert!(is_session_leader());
    });
}

#[test]
fn uptime_increases_and_includes_suspended_time() {
    let initial_uptime = uptime();
    wait_until(|| uptime() > initial_uptime);
    assert!(suspended_time() < uptime());
}
