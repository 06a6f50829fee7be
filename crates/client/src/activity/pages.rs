//! Paginated reads of the audit log, bounded in time regardless of the log's size.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use sealpoint_audit::{
    ActivityFilter, ActivityJoiner, CallRow, Event, LogReader, Outcome, Record, SessionRow, SessionState,
};

const PAGE_SIZE: usize = 50;
/// Records covered by the timeline, unless the page's rows reach further back.
const TIMELINE_RECORD_COUNT: usize = 5000;
const REFRESH_TIMEOUT: Duration = Duration::from_millis(80);
/// Applies to older pages, which are loaded on request and not refreshed.
const SEARCH_TIMEOUT: Duration = Duration::from_secs(5);

/// The start of an older page.
#[derive(Clone, Copy)]
pub struct Cursor {
    /// The page lists records with a lower sequence number.
    pub before: u64,
    /// The highest sequence number that may hold an outcome of those records.
    pub from: u64,
}

pub enum LogRow {
    Call(CallRow),
    Event(Record),
}

/// Each list is newest first.
#[derive(Default)]
pub struct LogPage {
    pub lines: Vec<LogRow>,
    pub older: Option<Cursor>,
    /// All calls and state changes that were read, for the timeline.
    pub calls: Vec<(Timestamp, Outcome)>,
    pub events: Vec<Record>,
    /// The times of the newest and the oldest record that was read.
    pub span: Option<(Timestamp, Timestamp)>,
    pub read_error: Option<String>,
}

/// Includes system events unless `filter` selects a session, key or outcome.
pub fn read_activity_page(reader: &LogReader, filter: &ActivityFilter, cursor: Option<Cursor>) -> LogPage {
    let Cursor { before, from } = cursor.unwrap_or(Cursor { before: u64::MAX, from: u64::MAX });
    let includes_events = filter.session.is_none() && filter.key.is_none() && filter.outcome.is_none();
    let (mut page, mut joiner) = (LogPage::default(), ActivityJoiner::default());
    let (mut record_count, mut started_at) = (0, Instant::now());
    for record in reader.read_backward_from(from) {
        let Ok(record) = record.map_err(|error| page.read_error = Some(error.to_string())) else { continue };
        if record.seq >= before {
            joiner.join_record(record);
            continue;
        }
        if filter.since.is_some_and(|since| record.time < since) {
            break;
        }
        if record_count == 0 {
            started_at = Instant::now();
        }
        record_count += 1;
        let timed_out = record_count > PAGE_SIZE * 10
            && started_at.elapsed() > if cursor.is_some() { SEARCH_TIMEOUT } else { REFRESH_TIMEOUT };
        if (page.lines.len() == PAGE_SIZE || timed_out) && page.older.is_none() {
            let from = joiner.newest_unjoined().unwrap_or(record.seq);
            page.older = Some(Cursor { before: record.seq + 1, from });
        }
        if page.older.is_some() && (timed_out || record_count > TIMELINE_RECORD_COUNT) {
            break;
        }
        page.span = Some((page.span.map_or(record.time, |(newest, _)| newest), record.time));
        let line = if is_system_event(&record.event) {
            page.events.push(record.clone());
            includes_events.then_some(LogRow::Event(record))
        } else {
            let row = joiner.join_record(record).filter(|row| filter.matches(row));
            page.calls.extend(row.iter().map(|row| (row.time, row.outcome)));
            row.map(LogRow::Call)
        };
        page.lines.extend(line.filter(|_| page.older.is_none()));
    }
    page
}

/// Returns the ended sessions found within `REFRESH_TIMEOUT`, and whether more may exist.
pub fn read_recent_sessions(reader: &LogReader, gateway_running: bool) -> (Vec<SessionRow>, bool) {
    let (started_at, mut is_truncated) = (Instant::now(), false);
    let records = reader.read_newest_first().flatten().enumerate().take_while(|(record_count, _)| {
        is_truncated = *record_count > TIMELINE_RECORD_COUNT && started_at.elapsed() > REFRESH_TIMEOUT;
        !is_truncated
    });
    let rows: Vec<_> = sealpoint_audit::list_sessions(records.map(|(_, record)| record), gateway_running)
        .filter(|row| row.state == SessionState::Ended)
        .take(PAGE_SIZE)
        .collect();
    let has_more = is_truncated || rows.len() == PAGE_SIZE;
    (rows, has_more)
}

/// False for call, approval request and session events, which have their own views.
fn is_system_event(event: &Event) -> bool {
    !matches!(
        event,
        Event::Intent { .. }
            | Event::Outcome { .. }
            | Event::Refused { .. }
            | Event::Anonymous { .. }
            | Event::ApprovalRequested { .. }
            | Event::ApprovalClosed { .. }
            | Event::SessionOpened { .. }
            | Event::SessionApproved { .. }
            | Event::SessionEnded { .. }
    )
}

#[cfg(test)]
mod tests {
    use sealpoint_audit::{Call, CallResult, Log, LogSigner, LogTail};
    use sealpoint_crypto::{PrivateKey, SigningKey};
    use sealpoint_types::{Channel, Id};

    use super::*;

    #[test]
    fn pagination_lists_each_call_once_with_outcome_from_later_segment() {
        let (directory, root, key) =
            (tempfile::tempdir().unwrap(), SigningKey::generate(), PrivateKey::generate());
        let mut intents = Vec::new();
        // Two segments: all intents are in the first, all outcomes in the second.
        for is_first_segment in [true, false] {
            let tail = LogTail::find(directory.path(), root.verifying_key(), 0, None).unwrap();
            let log =
                Log::open(directory.path(), LogSigner::endorsed_by(&root), key.public_key(), &tail).unwrap();
            let (target, action) = ("example.com:443/".to_owned(), "GET".to_owned());
            let call = Call { session: Id::random(), channel: Channel::Proxy, key: None, target, action };
            if is_first_segment {
                intents.extend((0..130).map(|_| log.commit(&Event::Intent { call: call.clone() }).seq));
            } else {
                intents.iter().for_each(|&intent| {
                    log.append_event(&Event::Outcome { intent, result: CallResult::default() })
                });
            }
            log.close().wait().unwrap();
        }
        let reader = LogReader::new(directory.path().into(), root.verifying_key(), vec![key]);
        let pages = std::iter::successors(
            Some(read_activity_page(&reader, &ActivityFilter::default(), None)),
            |page| {
                page.older.map(|cursor| read_activity_page(&reader, &ActivityFilter::default(), Some(cursor)))
            },
        );
        let listed = pages.flat_map(|page| page.lines).map(|line| match line {
            LogRow::Call(row) => (row.seq, row.outcome),
            LogRow::Event(record) => panic!("{record:?}"),
        });
        assert!(listed.eq(intents.iter().rev().map(|seq| (*seq, Outcome::Done))));
        assert_eq!(reader.read_backward_from(77).map(|record| record.unwrap().seq).next(), Some(77));
    }
}
