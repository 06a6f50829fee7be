//! The interface between the drill and the operator.

use anyhow::Result;

use crate::report::StepReport;

/// Displays progress and, in a live drill, prompts the operator.
pub trait DrillUi: Send + Sync + 'static {
    /// `number` is 1-based.
    fn on_experiment_start(&self, number: usize);
    fn on_step_end(&self, step: &StepReport);
    /// Called only in a live drill.
    fn show_instruction(&self, instruction: &str);
    /// Called only in a live drill. May block.
    fn confirm(&self, question: &str, default: bool) -> Result<bool>;
}
