//! Types that every layer shares: actions, origins, identifiers and refusals.

mod action;
mod aws_host;
mod confinement;
mod id;
mod origin;
mod refusal;
mod screen;
mod string_enum;

pub use action::{Action, Channel, Effect, Endpoint, Protocol};
pub use aws_host::{is_aws_customer_host, strip_aws_domain};
pub use confinement::Confinement;
pub use id::{Id, ProcessId};
pub use origin::Origin;
pub use refusal::{Refusal, RefusalCode};
pub use screen::ScreenState;
pub use string_enum::UnknownVariant;
