//! Onboarding: key [`import`] from existing files, agent [`setup`] and diagnostics
//! ([`doctor`]). This crate neither prompts nor prints.

mod config;
pub mod doctor;
pub mod files;
pub mod import;
mod servers;
pub mod setup;
