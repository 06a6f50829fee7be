//! A token bucket that keeps an agent from filling the disk with the records of unauthorized calls.

use std::{mem, time::Duration};

use sealpoint_audit::Call;

const BURST_BYTES: u64 = 8 << 20;
/// Under 9 MB a day.
const REFILL_BYTES_PER_SECOND: u64 = 100;
const REPORT_INTERVAL: Duration = Duration::from_secs(60);
const MAX_FIELD_BYTES: usize = 2048;
const RECORD_OVERHEAD: usize = 300;

pub(crate) struct RefusalLimiter {
    used_bytes: u64,
    refilled_at: Duration,
    suppressed_count: u64,
    reported_at: Duration,
}

impl RefusalLimiter {
    pub(crate) fn new(now: Duration) -> Self {
        Self { used_bytes: 0, refilled_at: now, suppressed_count: 0, reported_at: now }
    }

    /// Like [`Self::try_charge`], but counts a record that exceeds the budget as suppressed.
    pub(crate) fn try_acquire(&mut self, call: &mut Call, extra_bytes: usize, now: Duration) -> bool {
        let is_within_budget = self.try_charge(call, extra_bytes, now);
        self.suppressed_count += u64::from(!is_within_budget);
        is_within_budget
    }

    /// Truncates `call`, and charges its size plus `extra_bytes`. Returns false if that exceeds the budget.
    pub(crate) fn try_charge(&mut self, call: &mut Call, extra_bytes: usize, now: Duration) -> bool {
        let mut size = RECORD_OVERHEAD + extra_bytes;
        for text in [&mut call.target, &mut call.action] {
            text.truncate(text.floor_char_boundary(MAX_FIELD_BYTES));
            // A JSON escape takes up to six bytes.
            size +=
                text.len() + 5 * text.bytes().filter(|byte| matches!(byte, ..b' ' | b'"' | b'\\')).count();
        }
        let elapsed_seconds = now.saturating_sub(self.refilled_at).as_secs();
        self.refilled_at += Duration::from_secs(elapsed_seconds);
        self.used_bytes = self.used_bytes.saturating_sub(elapsed_seconds * REFILL_BYTES_PER_SECOND);
        let is_within_budget = self.used_bytes + size as u64 <= BURST_BYTES;
        if is_within_budget {
            self.used_bytes += size as u64;
        }
        is_within_budget
    }

    pub(crate) fn is_report_due(&self, now: Duration) -> bool {
        now >= self.reported_at + REPORT_INTERVAL
    }

    /// Returns and resets the number of suppressed records, if there are any.
    pub(crate) fn take_suppressed_count(&mut self, now: Duration) -> Option<u64> {
        (self.suppressed_count > 0).then(|| {
            self.reported_at = now;
            mem::take(&mut self.suppressed_count)
        })
    }

    pub(crate) fn reset_budget(&mut self) {
        self.used_bytes = 0;
    }
}
