//! Verifies a whole log: offline with no secret, and against the vault at unlock.

use std::{fs, io, path::Path};

use sealpoint_crypto::{Digest, Hex, VerifyingKey};

use crate::{
    Checkpoint, Error, Result,
    format::{self, FrameMetadata, PreviousEnd},
    scan::{self, VerifiedSegment},
};

/// An unlock verifies only this many of the newest segments, which bounds its time.
const SEGMENTS_AT_UNLOCK: u64 = 8;

/// The result of a successful verification.
#[derive(Debug)]
pub struct VerificationReport {
    pub head: Checkpoint,
    pub segments: u64,
    /// Whether it ends in a signed closing record.
    pub closed: bool,
    /// Observations that are not corruption, such as a crash or a prune.
    pub notices: Vec<String>,
}

/// Verifies every byte of the log, and that it contains each checkpoint. Fails at the first error.
pub fn verify_log(directory: &Path, checkpoints: &[Checkpoint]) -> Result<VerificationReport> {
    let numbers = scan::list_segments(directory)?;
    let (&first, &newest) =
        numbers.first().zip(numbers.last()).ok_or_else(|| Error::Empty(directory.into()))?;
    let mut notices = Vec::new();
    let last = verify_segments(directory, first, newest, checkpoints, |segment| {
        let name = format::segment_file_name(segment.header.segment);
        match segment.header.previous_end {
            PreviousEnd::Clean => {}
            PreviousEnd::Crash => {
                notices.push(format!("The writer before {name} ended without a closing record."))
            }
            PreviousEnd::Mismatch => notices.push(format!(
                "Before {name}, the log and the vault contradicted each other: records may be missing there."
            )),
        }
    })?;
    check_start(first, &last)?;
    let head = last.checkpoint(last.last());
    for checkpoint in checkpoints {
        if checkpoint.root != head.root {
            return Err(Error::ForeignVault);
        } else if checkpoint.segment > newest {
            return Err(checkpoint_error(checkpoint));
        } else if checkpoint.segment < first {
            let file = format!(
                "the checkpoint's segment, {}, was pruned and",
                format::segment_file_name(checkpoint.segment)
            );
            return Err(Error::Missing { file });
        }
    }
    if first > 1 {
        notices.push(format!(
            "Segments before {} were pruned by the operator.",
            format::segment_file_name(first)
        ));
    }
    let closed = last.last().head.closing;
    if !closed {
        notices.push(
            "There is no closing record, as is usual while the gateway runs, so the tail may be missing."
                .into(),
        );
    }
    if last.torn_bytes > 0 {
        notices.push(format!("The last frame is torn: {} bytes of it were written.", last.torn_bytes));
    }
    Ok(VerificationReport { head, segments: newest - first + 1, closed, notices })
}

/// Reads the newest signed head.
pub fn read_head(directory: &Path) -> Result<Checkpoint> {
    let newest = *scan::list_segments(directory)?.last().ok_or_else(|| Error::Empty(directory.into()))?;
    let segment = VerifiedSegment::read(directory, newest, true)?;
    Ok(segment.checkpoint(segment.last()))
}

/// Deletes the segments before `first_kept`, oldest first. The prune must already be recorded in the log.
pub fn prune_segments(directory: &Path, first_kept: u64) -> io::Result<usize> {
    let pruned: Vec<_> = scan::list_segments(directory)
        .map_err(io::Error::other)?
        .into_iter()
        .filter(|number| *number < first_kept)
        .collect();
    pruned
        .iter()
        .try_for_each(|number| fs::remove_file(directory.join(format::segment_file_name(*number))))?;
    Ok(pruned.len())
}

/// The end of a log, from which the next writer continues.
pub struct LogTail {
    /// The mismatch between the log and the vault, if any.
    pub mismatch: Option<Error>,
    pub(crate) segment: u64,
    pub(crate) records: u64,
    pub(crate) digest: Digest,
    pub(crate) metadata: FrameMetadata,
    /// For an unclosed segment: the length of its complete frames, and of the torn bytes after them.
    pub(crate) unclosed: Option<(usize, usize)>,
}

impl LogTail {
    /// Locates the end of the log, and checks it against the vault's `generation` and `anchor`.
    pub fn find(
        directory: &Path,
        root: VerifyingKey,
        generation: u64,
        anchor: Option<&Checkpoint>,
    ) -> Result<Self> {
        let numbers = scan::list_segments(directory)?;
        let segment = numbers.last().copied().unwrap_or(0);
        let mut tail = Self {
            mismatch: None,
            segment,
            records: anchor.filter(|_| segment > 0).map_or(0, |anchor| anchor.records),
            digest: Hex::ZERO,
            metadata: FrameMetadata {
                vault_generation: 0,
                first_kept: numbers.first().copied().unwrap_or(1),
            },
            unclosed: None,
        };
        if let Ok(newest) = VerifiedSegment::read(directory, segment, true)
            && newest.header.root == root
        {
            let last = newest.last();
            (tail.records, tail.digest, tail.metadata) =
                (last.records_after, last.chain_head.digest(), last.head.metadata);
            tail.unclosed = (!last.head.closing).then_some((last.end(), newest.torn_bytes));
        }
        match check_against_vault(directory, &numbers, root, generation, anchor) {
            Err(error @ (Error::NewerVersion { .. } | Error::Io { .. })) => return Err(error),
            checked => tail.mismatch = checked.err(),
        }
        Ok(tail)
    }

    /// The highest vault generation recorded in the log.
    pub fn vault_generation(&self) -> u64 {
        self.metadata.vault_generation
    }
}

fn check_against_vault(
    directory: &Path,
    numbers: &[u64],
    root: VerifyingKey,
    generation: u64,
    anchor: Option<&Checkpoint>,
) -> Result<()> {
    let newest = numbers.last().copied().unwrap_or(0);
    if let Some(anchor) = anchor.filter(|anchor| anchor.segment > newest) {
        return Err(checkpoint_error(anchor));
    }
    let Some(&first) = numbers.first() else { return Ok(()) };
    // Segments before a recorded mismatch may be permanently corrupt, so they are not verified again.
    let last_mismatch = numbers.iter().rev().copied().find(|number| {
        scan::peek_header(directory, *number)
            .is_some_and(|header| header.previous_end == PreviousEnd::Mismatch)
            && VerifiedSegment::read(directory, *number, *number == newest)
                .is_ok_and(|segment| segment.header.root == root)
    });
    let lowest_verified = last_mismatch.unwrap_or(first);
    let recent = newest.saturating_sub(SEGMENTS_AT_UNLOCK - 1).max(lowest_verified);
    let from = anchor.map_or(recent, |anchor| recent.min(anchor.segment));
    let last = verify_segments(directory, from, newest, anchor.map_or(&[], std::slice::from_ref), |_| {})?;
    if last.header.root != root {
        return Err(Error::ForeignVault);
    }
    if let Some(gap) = numbers.windows(2).find(|pair| pair[0] >= lowest_verified && pair[0] + 1 != pair[1]) {
        return Err(Error::Missing { file: format::segment_file_name(gap[0] + 1) });
    }
    if last_mismatch.is_none() {
        check_start(first, &last)?;
    }
    match last.last().head.metadata.vault_generation {
        log if log > generation => Err(Error::VaultRolledBack { vault: generation, log }),
        _ => Ok(()),
    }
}

/// Verifies segments `from..=newest` and their links, and returns the last.
fn verify_segments(
    directory: &Path,
    from: u64,
    newest: u64,
    checkpoints: &[Checkpoint],
    mut visit: impl FnMut(&VerifiedSegment),
) -> Result<VerifiedSegment> {
    let mut segment = VerifiedSegment::read(directory, from, from == newest)?;
    loop {
        let number = segment.header.segment;
        if let Some(missing) = checkpoints
            .iter()
            .find(|checkpoint| checkpoint.segment == number && !segment.contains(checkpoint))
        {
            return Err(if missing.root == segment.header.root {
                checkpoint_error(missing)
            } else {
                Error::ForeignVault
            });
        }
        visit(&segment);
        if number == newest {
            return Ok(segment);
        }
        let next = VerifiedSegment::read(directory, number + 1, number + 1 == newest)?;
        segment.check_successor(&next.header)?;
        segment = next;
    }
}

fn check_start(first: u64, newest: &VerifiedSegment) -> Result<()> {
    match newest.last().head.metadata.first_kept {
        first_kept if first_kept < first => {
            Err(Error::Missing { file: format::segment_file_name(first_kept) })
        }
        _ => Ok(()),
    }
}

fn checkpoint_error(checkpoint: &Checkpoint) -> Error {
    Error::CheckpointMismatch {
        file: format::segment_file_name(checkpoint.segment),
        records: checkpoint.records,
    }
}
