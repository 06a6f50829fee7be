//! A process's executable and its code signature.

use std::ffi::OsString;
use std::io;

use super::handle::Image;
use super::signature::Signature;
use crate::executable::file::OpenFile;
use crate::executable::signer::Signer;

pub(crate) struct Program {
    file: OpenFile,
    signature: Signature,
}

impl Program {
    /// macOS provides only the path. The signature check that follows verifies that this file is running.
    pub(crate) fn from_pid(pid: u32) -> io::Result<Program> {
        let image = Image::from_pid(pid)?;
        let path = libproc::proc_pid::pidpath(pid.cast_signed()).map_err(io::Error::other)?;
        Ok(Program { file: OpenFile::open(path.as_ref())?, signature: Signature::from_image(&image)? })
    }

    pub(crate) fn file(&self) -> &OpenFile {
        &self.file
    }

    /// The names to match against known interpreters. Includes the signing identifier, such as
    /// `com.apple.zsh` or `node-5555`, which a renamed copy retains.
    pub(crate) fn list_names(&self) -> Vec<OsString> {
        let identifier_parts = self.signature.identifier.iter().flat_map(|identifier| identifier.split('.'));
        self.file
            .path
            .file_name()
            .map(OsString::from)
            .into_iter()
            .chain(identifier_parts.map(OsString::from))
            .collect()
    }

    pub(crate) fn get_signer_and_sha256(&self) -> io::Result<(Signer, String)> {
        Ok((self.signature.signer.clone(), self.file.sha256()?))
    }
}
