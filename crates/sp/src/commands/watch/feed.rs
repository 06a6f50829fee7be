//! Background tasks that keep the terminal UI's state current.

use std::time::Duration;

use sealpoint_audit::{ActivityFilter, CallRow, LogReader};
use sealpoint_client::{StateDirectory, StateSubscriber, activity::read_calls};
use sealpoint_policy::{Snapshot, VaultState};
use tokio::sync::watch;

const MAX_ROWS: usize = 100;
/// Bounds the work on a log that has many records and few calls.
const MAX_RECORDS: usize = 5000;
const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub(super) struct ViewState {
    /// `None` while not subscribed to a gateway.
    pub(super) snapshot: Option<Snapshot>,
    /// The vault state of a gateway that another process started, to which this UI has not authenticated.
    pub(super) external_vault_state: Option<VaultState>,
    /// Newest first.
    pub(super) calls: Vec<CallRow>,
    pub(super) log_error: Option<String>,
}

/// Spawns tasks that run until the returned receiver is dropped.
pub(super) async fn spawn_feed(
    state_directory: StateDirectory,
    mut subscriber: Option<StateSubscriber>,
    log_reader: LogReader,
) -> sealpoint_client::Result<watch::Receiver<ViewState>> {
    let (view_state, receiver) = watch::channel(ViewState::default());
    let (record_count, mut log_changes) = watch::channel(0);
    log_changes.mark_changed();
    // A separate task, so that reading a large log never delays an approval request.
    let calls_sender = view_state.clone();
    tokio::spawn(async move {
        while log_changes.changed().await.is_ok() && !calls_sender.is_closed() {
            let log_reader = log_reader.clone();
            let Ok((calls, read_error)) =
                tokio::task::spawn_blocking(move || read_recent_calls(&log_reader)).await
            else {
                return;
            };
            calls_sender
                .send_modify(|view_state| (view_state.calls, view_state.log_error) = (calls, read_error));
        }
    });
    if let Some(subscriber) = &mut subscriber {
        let initial_update = subscriber.get_state().await?;
        view_state.send_modify(|view_state| view_state.snapshot = Some(initial_update.snapshot));
    }
    tokio::spawn(async move {
        while let Some(subscriber) = &mut subscriber
            && let Ok(update) = subscriber.wait_for_update().await
            && !view_state.is_closed()
        {
            view_state.send_modify(|view_state| view_state.snapshot = Some(update.snapshot));
            record_count.send_if_modified(|count| {
                std::mem::replace(count, update.record_count) != update.record_count
            });
        }
        drop(subscriber);
        while !view_state.is_closed() {
            let vault = sealpoint_client::get_status(&state_directory)
                .await
                .ok()
                .flatten()
                .map(|status| status.vault);
            view_state.send_modify(|view_state| {
                (view_state.snapshot, view_state.external_vault_state) = (None, vault)
            });
            tokio::time::sleep(STATUS_POLL_INTERVAL).await;
        }
    });
    Ok(receiver)
}

fn read_recent_calls(log_reader: &LogReader) -> (Vec<CallRow>, Option<String>) {
    let mut read_error = None;
    let records = log_reader
        .read_newest_first()
        .take(MAX_RECORDS)
        .filter_map(|record| record.map_err(|error| read_error = Some(error.to_string())).ok());
    (read_calls(records, &ActivityFilter::default(), MAX_ROWS).rows, read_error)
}
