use std::fs;
use std::process::Command;

use sealpoint_platform::Signer;

use crate::support::{PYTHON, TestChild, create_temp_directory, hash_file, python_command, run_shell};

#[test]
fn identity_includes_command_directory_and_ancestors() {
    let (_temp_directory, directory) = create_temp_directory();
    let mut child = TestChild::start(Command::new("/bin/cat").args(["-u", "-"]).current_dir(&directory));
    child.exchange_line("");
    let identity = child.process().identify();
    assert_eq!(identity.pid, child.child.id());
    assert_eq!(identity.command, ["/bin/cat", "-u", "-"]);
    assert_eq!(identity.executable, fs::canonicalize("/bin/cat").ok());
    assert_eq!(identity.sha256, hash_file("/bin/cat"));
    assert_eq!(identity.directory, Some(directory));
    assert_eq!(identity.ancestors[0].pid, std::process::id());
    assert!(identity.ancestors[0].name.starts_with("platform-"), "{:?}", identity.ancestors);
    assert_eq!(identity.ancestors[1].pid, std::os::unix::process::parent_id());
    assert!(identity.signer.is_signed() && identity.script.is_none());
}

#[test]
fn script_is_identified_without_interpreter_signer() {
    let (_temp_directory, directory) = create_temp_directory();
    for (interpreter, option, code) in [
        (PYTHON, "-u", "print(); input()"),
        ("/bin/bash", "-eu", "echo; read _"),
        ("node", "--no-warnings", "console.log(); process.stdin.resume()"),
    ] {
        let script = directory.join("agent");
        fs::write(&script, code).unwrap();
        let child = TestChild::start_and_wait(
            Command::new(interpreter).args([option, "agent"]).current_dir(&directory),
        );
        let identity = child.process().identify();
        assert_eq!(identity.signer.to_string(), "unsigned script", "{interpreter}");
        assert!(!identity.signer.is_signed());
        assert_eq!(identity.script_sha256, hash_file(&script));
        assert_eq!(identity.script, Some(script));
    }
}

#[test]
fn inline_and_stdin_code_is_unsigned() {
    let inline = TestChild::start_and_wait(python_command("print(); input()").arg("/etc/hosts"));
    let mut piped = TestChild::start(&mut Command::new("/bin/sh"));
    piped.exchange_line("echo");
    for child in [inline, piped] {
        let identity = child.process().identify();
        assert_eq!((identity.signer, identity.script), (Signer::Script, None));
    }
}

#[test]
fn script_digest_is_invalidated_by_rewrite_or_replacement() {
    let (_temp_directory, directory) = create_temp_directory();
    let script = directory.join("agent");
    fs::write(&script, "echo; read a").unwrap();
    let child = TestChild::start_and_wait(Command::new("/bin/sh").arg(&script));
    let get_script_digest = || child.process().identify().script_sha256;
    assert_eq!(get_script_digest(), hash_file(&script));
    run_shell(&directory, "cp -p agent old; printf 'echo; read b' > agent; touch -r old agent");
    assert_eq!(get_script_digest(), hash_file(&script));
    for replace_command in ["mkfifo agent", "ln -s /dev/zero agent"] {
        run_shell(&directory, &format!("rm agent; {replace_command}"));
        assert_eq!(get_script_digest(), None, "{replace_command}");
    }
}

#[test]
fn exited_process_is_unidentified() {
    let process = TestChild::start_cat("cat").process();
    let identity = process.identify();
    assert_eq!((identity.signer.to_string().as_str(), identity.sha256), ("unidentified", None));
}
