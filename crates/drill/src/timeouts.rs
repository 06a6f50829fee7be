//! Timeouts shared across the drill.

use std::time::Duration;

/// Limits each operation that needs no operator input. Only a failing step reaches it.
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(20);
/// Limits the wait for the operator to follow an instruction.
pub(crate) const OPERATOR_TIMEOUT: Duration = Duration::from_mins(15);
