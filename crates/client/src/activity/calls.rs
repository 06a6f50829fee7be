//! Lists the latest calls, and follows new ones.

use std::collections::BTreeMap;

use sealpoint_audit::{ActivityFilter, ActivityJoiner, CallRow, Event, LogReader, Record};
use sealpoint_ipc::{Error, Result};

use super::log::AuditLog;
use crate::operator::StateSubscriber;

#[derive(Default)]
pub struct CallListing {
    /// Newest first.
    pub rows: Vec<CallRow>,
    pub has_more: bool,
    /// Refusals that exceeded the logging rate limit, and so have no row.
    pub suppressed_count: u64,
    newest_seq: u64,
    open_intents: BTreeMap<u64, Record>,
}

/// Yields the calls that complete after a [`CallListing`].
pub struct CallFollower {
    reader: LogReader,
    subscriber: StateSubscriber,
    filter: ActivityFilter,
    last_seq: u64,
    open_intents: BTreeMap<u64, Record>,
}

/// Returns the first `max_rows` calls in `newest_first` that match `filter`.
pub fn read_calls(
    newest_first: impl Iterator<Item = Record>,
    filter: &ActivityFilter,
    max_rows: usize,
) -> CallListing {
    let (mut listing, mut joiner) = (CallListing::default(), ActivityJoiner::default());
    for record in newest_first {
        listing.newest_seq = listing.newest_seq.max(record.seq);
        if let Event::RefusalsSuppressed { refusals } = record.event {
            listing.suppressed_count += refusals;
        }
        let Some(row) = joiner.join_record(record) else { continue };
        if row.is_open() {
            let event = Event::Intent { call: row.call.clone() };
            listing.open_intents.insert(row.seq, Record { seq: row.seq, time: row.time, event });
        }
        if filter.matches(&row) {
            listing.has_more = listing.rows.len() == max_rows;
            if listing.has_more {
                break;
            }
            listing.rows.push(row);
        }
    }
    listing
}

impl CallFollower {
    pub fn new(log: AuditLog, listing: CallListing, filter: ActivityFilter) -> Result<Self> {
        let subscriber = log.subscriber.ok_or_else(Error::not_running)?;
        let CallListing { newest_seq: last_seq, open_intents, .. } = listing;
        Ok(Self { reader: log.reader, subscriber, filter, last_seq, open_intents })
    }

    /// Waits for at least one call. The result is oldest first.
    pub async fn wait_for_calls(&mut self) -> Result<Vec<CallRow>> {
        loop {
            let records = self.reader.read_after(self.last_seq)?;
            let rows: Vec<_> = records.into_iter().filter_map(|record| self.join_record(record)).collect();
            if !rows.is_empty() {
                return Ok(rows);
            }
            self.subscriber.wait_for_update().await.map_err(|_| Error::failed("the gateway has stopped"))?;
        }
    }

    fn join_record(&mut self, record: Record) -> Option<CallRow> {
        self.last_seq = record.seq;
        let mut joiner = ActivityJoiner::default();
        let row = match record.event {
            Event::Intent { .. } => {
                self.open_intents.insert(record.seq, record);
                None
            }
            Event::Outcome { intent, .. } => {
                joiner.join_record(record).or_else(|| joiner.join_record(self.open_intents.remove(&intent)?))
            }
            _ => joiner.join_record(record),
        };
        row.filter(|row| self.filter.matches(row))
    }
}
