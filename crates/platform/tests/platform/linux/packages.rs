//! Signer detection for packages installed by the real package managers.

use std::fs;
use std::path::Path;
use std::process::Command;

use sealpoint_platform::Signer;

use crate::support::{
    TestChild, create_temp_directory, hash_file, run_in_subprocess, run_shell, run_unprivileged,
};

const PRIVATE_MOUNT_WRAPPER: &[&str] = &["unshare", "--map-root-user", "--mount"];
const PROGRAM: &str = "/opt/an agent";

#[test]
fn modified_copy_of_packaged_program_is_unsigned() {
    run_unprivileged(|| {
        let (_temp_directory, directory) = create_temp_directory();
        let version =
            run_shell(&directory, "cp /bin/cat cat; echo >> cat; /bin/cat --version | sed 's/.* //; q'");
        let packaged = TestChild::start_cat("/bin/cat").process().identify();
        assert_eq!(packaged.signer.to_string(), format!("coreutils {} (dpkg package)", version.trim()));

        let altered = TestChild::start_cat(directory.join("cat")).process().identify();
        assert_eq!(altered.signer.to_string(), "unsigned");
        assert_eq!(altered.sha256, hash_file(directory.join("cat")));
    });
}

#[test]
fn digest_covers_running_executable_after_replacement() {
    let (_temp_directory, directory) = create_temp_directory();
    run_shell(&directory, "cp /bin/cat cat; echo >> cat");
    let original_digest = hash_file(directory.join("cat"));
    let child = TestChild::start_cat(directory.join("cat"));
    run_shell(&directory, "rm cat; cp /bin/cat cat");
    assert_eq!(child.process().identify().sha256, original_digest);
}

#[test]
fn program_run_by_loader_does_not_inherit_signer() {
    let loader = run_shell(Path::new("/"), "ldd /bin/cat | grep -o '/[^ ]*/ld-[^ ]*'");
    let mut child = TestChild::start(Command::new(loader.trim()).arg("/bin/cat"));
    child.exchange_line("");
    let identity = child.process().identify();
    assert_eq!((identity.signer, identity.script), (Signer::Script, fs::canonicalize("/bin/cat").ok()));
}

#[test]
fn large_executable_is_read_once() {
    run_in_subprocess(&[], || {
        const SIZE: u64 = 8 << 20;
        let (_temp_directory, directory) = create_temp_directory();
        run_shell(&directory, &format!("cp /bin/cat large; truncate -s {SIZE} large"));
        let child = TestChild::start_cat(directory.join("large"));
        let bytes_read_to_identify = |child: &TestChild| {
            let read_io_stats = || fs::read_to_string("/proc/thread-self/io").unwrap();
            let parse_bytes_read = |io: String| io.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap();
            let before = parse_bytes_read(read_io_stats());
            assert!(child.process().identify().sha256.is_some());
            parse_bytes_read(read_io_stats()) - before
        };
        run_shell(&directory, "cp /bin/cat small");
        let search_bytes = bytes_read_to_identify(&TestChild::start_cat(directory.join("small")));
        assert!(bytes_read_to_identify(&child).abs_diff(search_bytes + SIZE) < SIZE / 4);
        assert!(bytes_read_to_identify(&TestChild::start_cat(directory.join("large"))) < SIZE / 100);
    });
}

#[test]
fn dpkg_signer_requires_matching_checksum() {
    assert_signer_requires_matching_checksum(
        "dpkg",
        "mkdir -p root/DEBIAN /var/lib/dpkg/info /var/lib/dpkg/updates; touch /var/lib/dpkg/status
         printf 'Package: demo\nVersion: 2:1.5-3\nArchitecture: all\n' > root/DEBIAN/control
         dpkg-deb --root-owner-group --build root demo.deb
         PATH=$PATH:/usr/sbin:/sbin dpkg --log=/dev/null --install demo.deb",
    );
}

#[test]
fn rpm_signer_requires_matching_checksum() {
    assert_signer_requires_matching_checksum(
        "rpm",
        r#"printf 'Name: demo\nEpoch: 2\nVersion: 1.5\nRelease: 3\nSummary: s\nLicense: l\n' > demo.spec
           printf '%%description\n%%files\n/opt/*\n' >> demo.spec
           HOME=$PWD rpmbuild -bb --buildroot "$PWD/root" --define '_build_id_links none' demo.spec
           rpm --dbpath /var/lib/rpm --install --nodeps rpmbuild/RPMS/*/*.rpm"#,
    );
}

#[test]
fn pacman_signer_requires_matching_checksum() {
    assert_signer_requires_matching_checksum(
        "pacman",
        "cd root; mkdir /var/lib/pacman
         printf 'pkgname = demo\npkgver = 2:1.5-3\narch = any\n' > .PKGINFO
         bsdtar -czf .MTREE --format=mtree --options='!all,type,size,sha256' .PKGINFO opt
         bsdtar -cf ../demo.pkg.tar .MTREE .PKGINFO opt
         pacman --config /dev/null --logfile /dev/null --cachedir .. --noconfirm -U ../demo.pkg.tar",
    );
}

/// `install_script` packages the directory `root` and installs it into private mounts of `/opt` and `/var/lib`.
fn assert_signer_requires_matching_checksum(manager: &str, install_script: &str) {
    run_in_subprocess(PRIVATE_MOUNT_WRAPPER, || {
        let (_temp_directory, directory) = create_temp_directory();
        run_shell(&directory, "mount -t tmpfs none /var/lib; mount -t tmpfs none /opt");
        run_shell(&directory, &format!("mkdir -p root/opt; cp /bin/cat 'root{PROGRAM}'\n{install_script}"));
        let signer = || TestChild::start_cat(PROGRAM).process().identify().signer.to_string();
        assert_eq!(signer(), format!("demo 1.5 ({manager} package)"));
        run_shell(&directory, &format!("echo >> '{PROGRAM}'"));
        assert_eq!(signer(), "unsigned");
    });
}
