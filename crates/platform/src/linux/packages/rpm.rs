//! Queries the system's `rpm` executable, because the database has three possible formats.

use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::database::list_directory;
use super::record::PackageRecord;
use crate::executable::signer::PackageManager;

const RPM_PATH: &str = "/usr/bin/rpm";
const DATABASE_PATHS: [&str; 2] = ["/usr/lib/sysimage/rpm", "/var/lib/rpm"];
/// One line for each file of the owning package.
const QUERY_FORMAT: &str = "[%{=NAME}\t%{=VERSION}\t%{FILEDIGESTS}\t%{FILENAMES}\n]";
/// rpm blocks while an installation holds the database lock.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) fn find_records(path_aliases: &[&str]) -> Vec<PackageRecord> {
    // The directory is empty on other distributions that have rpm installed as a tool.
    let Some(database) =
        DATABASE_PATHS.into_iter().find(|database| list_directory(database).next().is_some())
    else {
        return Vec::new();
    };
    let listing = query_database(database, path_aliases).unwrap_or_default();
    let parse_record = |line: &str| match line.splitn(4, '\t').collect::<Vec<_>>()[..] {
        [name, version, checksum, path] if path_aliases.contains(&path) => Some(PackageRecord {
            manager: PackageManager::Rpm,
            name: name.to_owned(),
            version: version.to_owned(),
            checksum: checksum.to_owned(),
        }),
        _ => None,
    };
    String::from_utf8_lossy(&listing).lines().filter_map(parse_record).collect()
}

fn query_database(database: &str, paths: &[&str]) -> io::Result<Vec<u8>> {
    // rpm expands `%` macros, which can run commands, in some path arguments.
    if paths.iter().any(|path| path.contains('%')) {
        return Ok(Vec::new());
    }
    let mut rpm = Command::new(RPM_PATH)
        .args([
            "--dbpath",
            database,
            "--query",
            "--nosignature",
            "--queryformat",
            QUERY_FORMAT,
            "--file",
            "--",
        ])
        .args(paths)
        // Macros and aliases in the user's home directory could forge the output.
        .env_clear()
        .env("HOME", "/dev/null")
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let mut output = rpm.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (sender, receiver) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        let mut listing = Vec::new();
        sender.send(output.read_to_end(&mut listing).map(|_| listing))
    });
    let listing = receiver.recv_timeout(QUERY_TIMEOUT);
    let _ = rpm.kill();
    rpm.wait()?;
    listing.map_err(io::Error::other)?
}
