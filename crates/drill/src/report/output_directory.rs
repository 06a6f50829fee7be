//! The output directory for the evidence.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    model::{FORMAT, Report},
    page,
};

const JSON_FILE: &str = "report.json";
const HTML_FILE: &str = "report.html";
const AUDIT_DIRECTORY: &str = "audit";

pub(crate) struct OutputDirectory(PathBuf);

impl OutputDirectory {
    /// Accepts existing output files only if a drill wrote them, because `audit` could be a real audit log.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let output_directory = Self(path.into());
        let entries_exist = [JSON_FILE, HTML_FILE, AUDIT_DIRECTORY, "vault"]
            .map(|name| path.join(name).symlink_metadata().is_ok());
        ensure!(
            !entries_exist[3] && (!entries_exist.contains(&true) || output_directory.contains_drill_report()),
            "{} contains a vault, or an audit log or report not written by a drill. Give another directory with --out",
            path.display()
        );
        let write_probe = fs::create_dir_all(path).and_then(|()| tempfile::tempfile_in(path));
        write_probe.with_context(|| output_directory.format_write_error())?;
        Ok(output_directory)
    }

    pub(crate) fn read_paused_report(&self) -> Result<Report> {
        let report = fs::read(self.0.join(JSON_FILE))
            .ok()
            .and_then(|json| serde_json::from_slice::<Report>(&json).ok());
        report.filter(|report| report.paused.is_some()).with_context(|| {
            format!(
                "no paused drill found in {}. Give its directory with --out, or omit --resume",
                self.0.display()
            )
        })
    }

    /// Returns the path of the copy.
    pub(crate) fn copy_log(&self, audit_directory: &Path) -> Result<PathBuf> {
        let copy_path = self.0.join(AUDIT_DIRECTORY);
        let copy_segments = || -> io::Result<()> {
            if copy_path.symlink_metadata().is_ok() {
                fs::remove_dir_all(&copy_path)?;
            }
            fs::create_dir(&copy_path)?;
            for entry in fs::read_dir(audit_directory)? {
                let name = entry?.file_name();
                // Hidden files are segments that are still being created.
                if !name.as_encoded_bytes().starts_with(b".") {
                    fs::write(copy_path.join(&name), fs::read(audit_directory.join(&name))?)?;
                }
            }
            Ok(())
        };
        copy_segments().with_context(|| format!("cannot copy the log to {}", copy_path.display()))?;
        Ok(copy_path)
    }

    pub(crate) fn write(&self, report: &Report) -> Result<()> {
        let json = serde_json::to_string_pretty(report)? + "\n";
        fs::write(self.0.join(JSON_FILE), json)
            .and_then(|()| fs::write(self.0.join(HTML_FILE), page::render(report).into_string()))
            .with_context(|| self.format_write_error())
    }

    fn contains_drill_report(&self) -> bool {
        let json = fs::read(self.0.join(JSON_FILE)).unwrap_or_default();
        serde_json::from_slice::<serde_json::Value>(&json).is_ok_and(|report| report["format"] == FORMAT)
    }

    fn format_write_error(&self) -> String {
        format!("cannot write to {} (give another directory with --out)", self.0.display())
    }
}
