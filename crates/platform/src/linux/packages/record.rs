//! A package database entry for one file.

use crate::executable::file::Digests;
use crate::executable::signer::{PackageManager, Signer};

#[derive(Debug)]
pub(crate) struct PackageRecord {
    pub(super) manager: PackageManager,
    pub(super) name: String,
    /// `[epoch:]version[-revision]`
    pub(super) version: String,
    /// MD5 or SHA-256, in hex.
    pub(super) checksum: String,
}

impl PackageRecord {
    pub(crate) fn uses_md5(&self) -> bool {
        self.checksum.len() == 32
    }

    pub(crate) fn verify_checksum(self, digests: &Digests) -> Option<Signer> {
        let actual = if self.uses_md5() { digests.md5.as_ref()? } else { &digests.sha256 };
        let version = self.version.split_once(':').map_or(&*self.version, |(_epoch, rest)| rest);
        let version = version.rsplit_once('-').map_or(version, |(upstream, _revision)| upstream).to_owned();
        (*actual == self.checksum).then_some(Signer::Package {
            name: self.name,
            version,
            manager: self.manager,
        })
    }
}
