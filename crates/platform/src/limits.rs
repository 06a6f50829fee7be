//! Resource limits of the calling process.

use std::io;
use std::sync::LazyLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The original values of the limits that this crate changes.
pub(crate) static INHERITED_LIMITS: LazyLock<[(Resource, Rlimit); 2]> =
    LazyLock::new(|| [Resource::Nofile, Resource::Core].map(|resource| (resource, getrlimit(resource))));

/// Raises the soft limit on open files to the hard limit.
pub fn raise_descriptor_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports an unlimited hard limit but may reject values above `OPEN_MAX`.
    const OPEN_MAX: u64 = 10_240;
    if set_soft_limit(Resource::Nofile, maximum).is_err() && current.is_some_and(|soft| soft < OPEN_MAX) {
        let _ = set_soft_limit(Resource::Nofile, Some(OPEN_MAX));
    }
}

pub(crate) fn set_soft_limit(resource: Resource, soft: Option<u64>) -> io::Result<()> {
    LazyLock::force(&INHERITED_LIMITS);
    Ok(setrlimit(resource, Rlimit { current: soft, ..getrlimit(resource) })?)
}
