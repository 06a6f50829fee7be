//! Decrypts the log's records with the vault's log keys.

use std::path::PathBuf;

use jiff::Timestamp;
use sealpoint_crypto::{PrivateKey, SymmetricKey, VerifyingKey};

use crate::{
    Error, Record, Result,
    format::{self, Header},
    scan::{self, Frame, VerifiedSegment},
};

/// Yields only records that an endorsed gateway signed.
///
/// Its iterators yield one error for each range that fails verification, and continue after it.
#[derive(Clone)]
pub struct LogReader {
    directory: PathBuf,
    root: VerifyingKey,
    keys: Vec<PrivateKey>,
}

impl LogReader {
    pub fn new(directory: PathBuf, root: VerifyingKey, keys: Vec<PrivateKey>) -> Self {
        Self { directory, root, keys }
    }

    pub fn read_oldest_first(&self) -> impl Iterator<Item = Result<Record>> + '_ {
        self.read_records(false, u64::MAX)
    }

    /// Lazy, so the cost of the newest page is independent of the log's size.
    pub fn read_newest_first(&self) -> impl Iterator<Item = Result<Record>> + '_ {
        self.read_backward_from(u64::MAX)
    }

    /// Record `seq` and its predecessors, newest first. Later frames are not decrypted.
    pub fn read_backward_from(&self, seq: u64) -> impl Iterator<Item = Result<Record>> + '_ {
        self.read_records(true, seq)
            .filter(move |record| !record.as_ref().is_ok_and(|record| record.seq > seq))
    }

    /// The records after `seq`, oldest first.
    pub fn read_after(&self, seq: u64) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        for record in self.read_newest_first() {
            match record? {
                record if record.seq > seq => records.push(record),
                _ => break,
            }
            if records.last().is_some_and(|record| record.seq == seq + 1) {
                break;
            }
        }
        records.reverse();
        Ok(records)
    }

    /// Returns the first segment to keep when pruning those that ended before `time`, and the last record pruned.
    /// The newest segment is always kept. Uses record times, because anyone can set a file's.
    pub fn find_prune_boundary(&self, time: Timestamp) -> Result<Option<(u64, Record)>> {
        let mut numbers = scan::list_segments(&self.directory)?;
        numbers.pop();
        let last_records = numbers.into_iter().filter_map(|number| {
            Some((
                number + 1,
                self.open_segment(number, false).ok()?.read_records(true, u64::MAX).next()?.ok()?,
            ))
        });
        Ok(last_records.take_while(|(_, last)| last.time < time).last())
    }

    /// Records of the frames that begin at or before record `last_seq`.
    fn read_records(&self, reversed: bool, last_seq: u64) -> impl Iterator<Item = Result<Record>> + '_ {
        self.read_segments(reversed, last_seq).flat_map(move |segment| {
            flatten_result(segment.map(|segment| segment.read_records(reversed, last_seq)))
        })
    }

    fn read_segments(
        &self,
        reversed: bool,
        last_seq: u64,
    ) -> impl Iterator<Item = Result<KeyedSegment>> + '_ {
        flatten_result(scan::list_segments(&self.directory).map(move |mut numbers| {
            let newest = numbers.last().copied();
            // A forged `records_before` breaks the link to the preceding segment, which is reported.
            let begins_later = |number: &mut u64| {
                scan::peek_header(&self.directory, *number)
                    .is_some_and(|header| header.records_before >= last_seq)
            };
            while numbers.pop_if(begins_later).is_some() {}
            if reversed {
                numbers.reverse();
            }
            numbers.into_iter().flat_map(move |number| {
                let (keyed, link_error) = match self.open_segment(number, Some(number) == newest) {
                    Ok(keyed) if Some(number) != newest => {
                        let link_error = self.check_link(&keyed.verified).err();
                        (Ok(keyed), link_error)
                    }
                    keyed => (keyed, None),
                };
                link_error.map(Err).into_iter().chain([keyed])
            })
        }))
    }

    fn check_link(&self, segment: &VerifiedSegment) -> Result<()> {
        let next = segment.header.segment + 1;
        let header = scan::peek_header(&self.directory, next);
        segment.check_successor(&header.ok_or(Error::Missing { file: format::segment_file_name(next) })?)
    }

    fn open_segment(&self, number: u64, newest: bool) -> Result<KeyedSegment> {
        let verified = VerifiedSegment::read(&self.directory, number, newest)?;
        let Header { root, recipient, capsule, .. } = &verified.header;
        let first = (self.keys.iter().find(|key| *root == self.root && key.public_key() == *recipient))
            .and_then(|key| key.decapsulate(capsule, format::ENCRYPTION_CONTEXT).ok())
            .ok_or(Error::ForeignVault)?;
        let keys = std::iter::successors(Some(first), |key| Some(format::ratchet_key(key)));
        Ok(KeyedSegment { keys: keys.take(verified.frames.len()).collect(), verified })
    }
}

struct KeyedSegment {
    verified: VerifiedSegment,
    keys: Vec<SymmetricKey>,
}

impl KeyedSegment {
    fn read_records(self, reversed: bool, last_seq: u64) -> impl Iterator<Item = Result<Record>> {
        let frames = &self.verified.frames;
        let count =
            frames.partition_point(|frame| frame.records_after - u64::from(frame.head.records) < last_seq);
        (0..count).flat_map(move |position| {
            let index = if reversed { count - 1 - position } else { position };
            let records = self.decrypt_frame(&self.verified.frames[index], &self.keys[index]);
            flatten_result(records.map(|mut records| {
                if reversed {
                    records.reverse();
                }
                records.into_iter().map(Ok)
            }))
        })
    }

    fn decrypt_frame(&self, frame: &Frame, key: &SymmetricKey) -> Result<Vec<Record>> {
        let decode_error = || Error::Damaged {
            file: format::segment_file_name(self.verified.header.segment),
            offset: frame.offset,
            reason: "the frame's records cannot be decoded",
        };
        let lines = key.open(0, self.verified.ciphertext(frame)).map_err(|_| decode_error())?;
        let first = frame.records_after - u64::from(frame.head.records) + 1;
        lines
            .split_inclusive(|byte| *byte == b'\n')
            .zip(first..)
            .map(|(line, seq)| Record::parse(line, seq).ok_or_else(decode_error))
            .collect()
    }
}

/// Yields the items, or the error that prevented iteration.
fn flatten_result<T>(items: Result<impl Iterator<Item = Result<T>>>) -> impl Iterator<Item = Result<T>> {
    let (items, error) = match items {
        Ok(items) => (Some(items), None),
        Err(error) => (None, Some(Err(error))),
    };
    items.into_iter().flatten().chain(error)
}
