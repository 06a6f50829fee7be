//! System clocks.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

pub(crate) fn read_boot_clock() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

pub(crate) fn read_awake_clock() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}
