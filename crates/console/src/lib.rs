//! The web console: a view over the operator API, served on `localhost` by the operator's own process.
//!
//! An agent can connect to it too. Nothing is shown before authentication, the read token exists only in
//! the page's memory, and each operation that widens access requires authentication again.

mod app;
mod ceremonies;
mod form;
mod key_form;
mod listen;
mod middleware;
mod notifier;
mod operation;
mod page;
mod routes;
mod server;
mod state;

pub use notifier::DesktopNotifier;
pub use server::Console;
