//! One module for each group of subcommands.

pub(crate) mod activity;
pub(crate) mod approvals;
pub(crate) mod audit;
pub(crate) mod config;
pub(crate) mod console;
pub(crate) mod drill;
pub(crate) mod host;
pub(crate) mod key;
pub(crate) mod lifecycle;
pub(crate) mod onboarding;
pub(crate) mod presign;
pub(crate) mod run;
pub(crate) mod sandbox;
pub(crate) mod slot;
pub(crate) mod up;
pub(crate) mod watch;
