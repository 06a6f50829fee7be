//! Read access to the audit log.

use sealpoint_audit::{Event, LogReader, Record, SessionRow, SessionState};
use sealpoint_ipc::Result;

use crate::operator::{OperatorClient, StateSubscriber};

pub struct AuditLog {
    pub reader: LogReader,
    /// `None` if no gateway is running.
    pub(super) subscriber: Option<StateSubscriber>,
}

impl AuditLog {
    /// Flushes the events that a running gateway has buffered. Consumes `operator`, so that a long-lived reader
    /// does not retain the vault's keys.
    pub async fn open(operator: OperatorClient) -> Result<Self> {
        let mut subscriber = operator.subscribe().await?;
        if let Some(subscriber) = &mut subscriber {
            subscriber.get_state().await?;
        }
        Ok(Self { reader: operator.create_log_reader(), subscriber })
    }

    /// Lists the sessions in `newest_first`, oldest first.
    pub fn list_sessions(
        &self,
        newest_first: impl Iterator<Item = Record>,
        includes_ended: bool,
    ) -> Vec<SessionRow> {
        let is_running = self.subscriber.is_some();
        // A lock or gateway restart ends every session, so live sessions started after the last such event.
        let records = newest_first.take_while(|record| {
            includes_ended
                || is_running && !matches!(record.event, Event::Locked { .. } | Event::Started { .. })
        });
        let mut rows: Vec<_> = sealpoint_audit::list_sessions(records, is_running)
            .filter(|row| includes_ended || row.state != SessionState::Ended)
            .collect();
        rows.reverse();
        rows
    }
}
