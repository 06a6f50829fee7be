//! The evidence: `report.json`, `report.html` and a copy of the audit log.

mod attempt;
mod model;
mod output_directory;
mod page;
mod timeline;

pub use model::{Report, StepReport, StepStatus};
pub(crate) use model::{Verification, get_setting_value};
pub(crate) use output_directory::OutputDirectory;
