//! What can be checked without entering a sandbox. `tests/test_sandbox_*.py` run real ones.

use std::{fs, process::Command};

use sealpoint_sandbox::{Confinement, Policy, PolicyOptions, render_seatbelt_profile, verify_confinement};

#[test]
fn claimed_confinement_of_an_unconfined_process_is_not_confirmed() {
    let mut child = Command::new("sleep").arg("60").spawn().unwrap();
    let verified = [Confinement::Namespaces, Confinement::Landlock, Confinement::Seatbelt]
        .map(|claimed| verify_confinement(claimed, child.id(), std::process::id()));
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(verified, [Confinement::None; 3]);
}

#[test]
fn seatbelt_profile_quotes_paths_and_puts_inner_rules_last() {
    let directory = tempfile::tempdir().unwrap();
    let home = directory.path().canonicalize().unwrap();
    for name in ["a\"b/.git/hooks", ".ssh", "state/ipc"] {
        fs::create_dir_all(home.join(name)).unwrap();
    }
    let options = PolicyOptions {
        working_directory: home.join("a\"b"),
        environment: [("HOME".into(), home.clone().into())].into(),
        state_directory: home.join("state"),
        agent_socket_directory: home.join("state/ipc"),
        ..PolicyOptions::default()
    };
    let profile = render_seatbelt_profile(&Policy::new(&options).unwrap()).unwrap();
    let find_rule = |rule: &str, path: &str| {
        let line = format!("({rule} (subpath \"{}/{path}\"))", home.display());
        profile.find(&line).unwrap_or_else(|| panic!("{line} is missing from\n{profile}"))
    };
    let project = find_rule("allow file-read* file-write*", r#"a\"b"#);
    assert!(project < find_rule("deny file-write*", r#"a\"b/.git/hooks"#));
    assert!(project < find_rule("deny file-write*", r#"a\"b/.envrc"#));
    assert!(find_rule("deny file-read* file-write*", "state") < find_rule("allow file-read*", "state/ipc"));
    find_rule("deny file-read* file-write*", ".ssh");
}
