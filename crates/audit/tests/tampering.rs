//! Tampering that `verify_log` detects from a copy of the log alone.
#![allow(clippy::unwrap_used)]

use std::{fs, path::PathBuf};

use sealpoint_audit::{Checkpoint, Error, Event, Log, LogReader, LogSigner, LogTail, verify_log};
use sealpoint_crypto::{PrivateKey, SigningKey};
use tempfile::TempDir;

const HEADER_LENGTH: usize = 257;

struct Fixture {
    directory: TempDir,
    root: SigningKey,
    key: PrivateKey,
}

impl Fixture {
    fn new() -> Self {
        Self { directory: TempDir::new().unwrap(), root: SigningKey::generate(), key: PrivateKey::generate() }
    }

    /// Three runs of a writer, each closed.
    fn closed() -> Self {
        let fixture = Self::new();
        (0..3).for_each(|_| fixture.write_records(3).close().wait().unwrap());
        fixture
    }

    fn write_records(&self, records: usize) -> Log {
        let tail = LogTail::find(self.directory.path(), self.root.verifying_key(), 0, None).unwrap();
        let log = Log::open(
            self.directory.path(),
            LogSigner::endorsed_by(&self.root),
            self.key.public_key(),
            &tail,
        )
        .unwrap();
        (0..records).for_each(|_| log.commit(&Event::Wake).wait().unwrap());
        log
    }

    fn segment_path(&self, number: u64) -> PathBuf {
        self.directory.path().join(format!("{number:08}.log"))
    }

    fn reader(&self) -> LogReader {
        LogReader::new(self.directory.path().into(), self.root.verifying_key(), vec![self.key.clone()])
    }

    /// Splits a segment into its header and its frames.
    fn split_segment(&self, number: u64) -> Vec<Vec<u8>> {
        let bytes = fs::read(self.segment_path(number)).unwrap();
        let (header, mut rest) = bytes.split_at(HEADER_LENGTH);
        let mut parts = vec![header.to_vec()];
        while let Some(length) =
            rest.first_chunk().map(|length| u32::from_be_bytes(*length)).filter(|length| *length > 0)
        {
            parts.push(rest.split_off(..length as usize).unwrap().to_vec());
        }
        parts
    }

    fn verify_with(&self, number: u64, bytes: &[u8], checkpoints: &[Checkpoint]) -> Result<bool, Error> {
        let original = fs::read(self.segment_path(number)).unwrap();
        fs::write(self.segment_path(number), bytes).unwrap();
        let closed = verify_log(self.directory.path(), checkpoints).map(|report| report.closed);
        fs::write(self.segment_path(number), original).unwrap();
        closed
    }
}

#[test]
fn detects_any_changed_byte_in_closed_log() {
    let log = Fixture::new();
    (0..2).for_each(|_| log.write_records(1).close().wait().unwrap());
    for number in 1..=2 {
        let bytes = fs::read(log.segment_path(number)).unwrap();
        assert!(log.verify_with(number, &bytes, &[]).unwrap());
        for offset in 0..bytes.len() {
            for changed in [bytes[offset] ^ 1, 0].into_iter().filter(|changed| *changed != bytes[offset]) {
                let mut damaged = bytes.clone();
                damaged[offset] = changed;
                assert!(log.verify_with(number, &damaged, &[]).is_err(), "segment {number}, byte {offset}");
            }
        }
        assert!(log.verify_with(number, &[&bytes[..], &[0; 100]].concat(), &[]).is_err());
    }
}

#[test]
fn reports_offset_of_dropped_moved_repeated_or_replaced_frame() {
    let (log, other) = (Fixture::closed(), Fixture::closed());
    for number in 1..=3 {
        let parts = log.split_segment(number);
        let offset: usize = parts[..3].iter().map(Vec::len).sum();
        type Frames = Vec<Vec<u8>>;
        let edits: [&dyn Fn(&mut Frames); 4] = [
            &|parts| drop(parts.remove(3)),
            &|parts| parts.swap(3, 4),
            &|parts| parts.insert(3, parts[2].clone()),
            &|parts| parts[3] = other.split_segment(number)[3].clone(),
        ];
        for edit in edits {
            let mut edited = parts.clone();
            edit(&mut edited);
            let error = log.verify_with(number, &edited.concat(), &[]).unwrap_err();
            assert!(error.to_string().starts_with(&format!("{number:08}.log, byte {offset}:")), "{error}");
        }
    }
}

#[test]
fn detects_missing_truncated_or_foreign_segment() {
    let (log, other) = (Fixture::closed(), Fixture::closed());
    for number in 1..=2 {
        assert!(log.verify_with(number, &other.split_segment(number).concat(), &[]).is_err());
        assert!(log.verify_with(number, &log.split_segment(number)[..4].concat(), &[]).is_err());
        let moved_path = log.directory.path().join("aside");
        fs::rename(log.segment_path(number), &moved_path).unwrap();
        assert!(matches!(verify_log(log.directory.path(), &[]), Err(Error::Missing { .. })));
        fs::rename(moved_path, log.segment_path(number)).unwrap();
    }
}

#[test]
fn detects_segment_with_unendorsed_signer() {
    let mut log = Fixture::closed();
    let tail = LogTail::find(log.directory.path(), log.root.verifying_key(), 0, None).unwrap();
    let forger = LogSigner::endorsed_by(&SigningKey::generate());
    Log::open(log.directory.path(), forger, log.key.public_key(), &tail).unwrap().close().wait().unwrap();
    assert!(matches!(verify_log(log.directory.path(), &[]), Err(Error::ForeignVault)));
    assert!(log.reader().read_newest_first().next().unwrap().is_err());

    let mut forged = fs::read(log.segment_path(4)).unwrap();
    forged[65..97].copy_from_slice(&log.root.verifying_key().0.0);
    assert!(log.verify_with(4, &forged, &[]).unwrap_err().to_string().contains("no unlock endorsed"));
    log.key = PrivateKey::generate();
    assert!(log.reader().read_oldest_first().all(|record| record.is_err()));
}

#[test]
fn truncated_tail_gives_notice_and_fails_against_checkpoint() {
    let log = Fixture::closed();
    let checkpoint = sealpoint_audit::read_head(log.directory.path()).unwrap().to_string().parse().unwrap();
    let truncated = log.split_segment(3)[..4].concat();
    assert!(!log.verify_with(3, &truncated, &[]).unwrap());
    assert!(matches!(log.verify_with(3, &truncated, &[checkpoint]), Err(Error::CheckpointMismatch { .. })));
}

#[test]
fn tolerates_torn_last_frame_but_not_earlier_corruption() {
    let log = Fixture::new();
    let _running = log.write_records(3);
    let mut parts = log.split_segment(1);
    let last = parts.pop().unwrap();
    for written_length in 0..last.len() - 1 {
        let torn_bytes = [&parts.concat(), &last[..written_length], &[0; 4096]].concat();
        assert!(!log.verify_with(1, &torn_bytes, &[]).unwrap(), "{written_length} bytes");
    }
    parts[2][40] ^= 1;
    assert!(log.verify_with(1, &[&parts.concat(), &last[..], &[0; 4096]].concat(), &[]).is_err());
}

#[test]
fn records_keep_their_order_across_segments_and_threads() {
    let fixture = Fixture::new();
    let log = fixture.write_records(0);
    let write_numbered_events = |thread: usize| {
        let commit = |count| {
            let event = Event::Changed { description: format!("{thread} {count} {}", " ".repeat(60_000)) };
            let receipt = log.commit(&event);
            (receipt.seq, receipt.wait().map(|()| event).unwrap())
        };
        (0..20).map(commit).collect::<Vec<_>>()
    };
    let mut written: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..4).map(|thread| scope.spawn(move || write_numbered_events(thread))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    written.sort_by_key(|(seq, _)| *seq);
    log.close().wait().unwrap();
    assert!(verify_log(fixture.directory.path(), &[]).unwrap().segments > 1);
    let reader = fixture.reader();
    assert!(
        reader
            .read_oldest_first()
            .map(|record| record.map(|record| (record.seq, record.event)).unwrap())
            .eq(written)
    );
    assert!(reader.read_newest_first().map(|record| record.unwrap().seq).eq((1..=80).rev()));
}

#[test]
fn unknown_event_is_returned_raw_and_hides_no_neighbour() {
    let fixture = Fixture::new();
    let log = fixture.write_records(0);
    let parse_raw = |json| Event::Unknown(serde_json::from_str(json).unwrap());
    let events = [
        Event::Sleep,
        parse_raw(r#"{"event":"added_later","detail":{"count":2}}"#),
        parse_raw(r#"{"event":"locked","cause":"added_later"}"#),
        Event::Wake,
    ];
    events.iter().for_each(|event| log.append_event(event));
    log.close().wait().unwrap();
    let records: Vec<_> = fixture.reader().read_oldest_first().map(Result::unwrap).collect();
    assert!(records.iter().map(|record| (record.seq, &record.event)).eq((1..).zip(&events)));
    assert_eq!(
        serde_json::json!(records[1]),
        serde_json::json!({"seq": 2, "time": records[1].time, "event": "added_later", "detail": {"count": 2}})
    );
}
