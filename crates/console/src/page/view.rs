//! The data from which screens are rendered.

use std::sync::Arc;

use maud::{Markup, html};
use sealpoint_client::{Result, text::format_local_time};
use sealpoint_policy::VaultState;
use sealpoint_types::ScreenState;

use super::components::render_dialog_button;
use crate::{
    app::App,
    state::{VaultMetadata, ViewState},
};

/// The state that an authenticated page may read.
pub(crate) struct View {
    pub(crate) view_state: ViewState,
    pub(super) metadata: Arc<VaultMetadata>,
    /// `None` if no gateway is running.
    pub(super) state: Option<(VaultState, ScreenState)>,
}

/// A screen's two regions, separate so that a body update does not reset a filter being edited.
pub(super) struct Screen {
    pub(super) head: Markup,
    pub(super) body: Markup,
}

impl View {
    pub(crate) async fn new(app: &App, metadata: Arc<VaultMetadata>) -> Result<Self> {
        let view_state = app.store.current_state();
        let state = match &view_state.snapshot {
            Some(snapshot) => Some((snapshot.vault, snapshot.screen)),
            None => sealpoint_client::get_status(&app.state_directory)
                .await?
                .map(|status| (status.vault, status.screen)),
        };
        Ok(Self { view_state, metadata, state })
    }

    pub(super) fn vault(&self) -> VaultState {
        self.state.map_or(VaultState::Locked, |(vault, _)| vault)
    }

    /// The console retains no vault key, so it cannot see changes made from the command line.
    pub(super) fn render_refresh_note(&self) -> Markup {
        html! {
            p.footnote {
                "As of your last authentication, at " (format_local_time(self.metadata.loaded_at)) ". "
                (render_dialog_button("link", "Refresh", &[("step", "refresh")]))
            }
        }
    }
}
