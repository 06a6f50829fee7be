//! Clocks for detecting a suspend that the system did not announce.

use std::time::Duration;

use crate::os;

/// Monotonic time since boot, including time suspended.
pub fn uptime() -> Duration {
    os::read_boot_clock()
}

/// Total time suspended since boot, to within a millisecond. Makes no system call.
pub fn suspended_time() -> Duration {
    loop {
        let awake_time = os::read_awake_clock();
        let total_time = uptime();
        // Retry if preempted between the two clock reads, which would count as suspended time.
        if os::read_awake_clock().saturating_sub(awake_time) < Duration::from_millis(1) {
            return total_time.saturating_sub(awake_time);
        }
    }
}
