//! A cache of values computed from files, keyed by path and file version.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use super::file::{FileVersion, OpenFile};

const MAX_ENTRIES: usize = 256;

pub(crate) struct FileCache<T>(Mutex<BTreeMap<(FileVersion, PathBuf), Entry<T>>>);

/// Locked per entry, so that a slow computation blocks only lookups of the same file.
type Entry<T> = Arc<Mutex<Option<T>>>;

impl<T: Clone> FileCache<T> {
    pub(crate) const fn new() -> Self {
        FileCache(Mutex::new(BTreeMap::new()))
    }

    pub(crate) fn get_or_compute(
        &self,
        file: &OpenFile,
        compute: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let entry = self.get_entry(file);
        let mut cached = entry.lock().unwrap_or_else(PoisonError::into_inner);
        match &*cached {
            Some(value) => Ok(value.clone()),
            None => Ok(cached.insert(compute()?).clone()),
        }
    }

    fn get_entry(&self, file: &OpenFile) -> Entry<T> {
        let key = (file.version, file.path.clone());
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.len() >= MAX_ENTRIES && !entries.contains_key(&key) {
            entries.pop_last();
        }
        Arc::clone(entries.entry(key).or_default())
    }
}

impl OpenFile {
    /// The SHA-256 in hex, cached while the file is unchanged.
    pub(crate) fn sha256(&self) -> io::Result<String> {
        static CACHE: FileCache<String> = FileCache::new();
        CACHE.get_or_compute(self, || Ok(self.compute_digests(false)?.sha256))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;
    use std::time::Duration;

    use super::*;

    #[test]
    fn slow_computation_does_not_block_other_files() {
        let cache = &FileCache::new();
        let [slow_file, fast_file] =
            ["/bin/sh", "/bin/cat"].map(|path| OpenFile::open(path.as_ref()).unwrap());
        let (sender, receiver) = mpsc::channel();
        thread::scope(|scope| {
            let fast_file_completed = cache.get_or_compute(&slow_file, || {
                scope.spawn(move || cache.get_or_compute(&fast_file, || Ok(sender.send(()).is_ok())));
                Ok(receiver.recv_timeout(Duration::from_secs(30)).is_ok())
            });
            assert!(fast_file_completed.unwrap());
        });
    }
}
