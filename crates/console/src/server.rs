//! Starts the console's HTTP server.

use std::sync::Arc;

use crate::{app::App, listen, routes};
use sealpoint_client::{Error, OperatorClient, Result, StateDirectory};
use sealpoint_policy::UnlockOptions;

/// A running console. It serves until the Tokio runtime shuts down.
pub struct Console {
    pub(crate) app: Arc<App>,
    pub(crate) url: String,
}

impl Console {
    /// Port 0 selects a free port. `unlock_options` prefills the unlock form.
    pub fn start(state_directory: &StateDirectory, port: u16, unlock_options: UnlockOptions) -> Result<Self> {
        let (port, listeners) = listen::bind_localhost(port).map_err(|error| {
            Error::failed(format!(
                "cannot listen on localhost:{port}: {error}. Leave --port out, or give another"
            ))
        })?;
        let app = Arc::new(App::new(state_directory.clone(), port, unlock_options));
        for listener in listeners {
            tokio::spawn(axum::serve(listener, routes::build_router(app.clone())).into_future());
        }
        Ok(Self { app, url: format!("http://localhost:{port}/") })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Subscribes to the gateway, so that notifications work before any page has authenticated.
    pub async fn attach(&self, operator: &OperatorClient) -> Result<()> {
        self.app.store.attach(operator).await
    }
}
