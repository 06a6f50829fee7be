use std::assert_matches;

use sealpoint_platform::{Process, Signer, run_main_loop};

use crate::support::TestChild;

#[test]
fn system_program_is_signed_and_local_build_is_not() {
    let signer = TestChild::start_cat("/bin/cat").process().identify().signer;
    assert_matches!(signer, Signer::Apple { .. });
    let own_signer = Process::open(std::process::id()).unwrap().identify().signer;
    assert_matches!(own_signer, Signer::AdHoc | Signer::Unsigned);
}

#[test]
fn main_loop_returns_exit_status() {
    assert_eq!(run_main_loop(|| 7), 7);
}
