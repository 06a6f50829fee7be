//! Appends encrypted, signed frames to segment files.

use std::{
    fs::{DirBuilder, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use sealpoint_crypto::{PublicKey, Signature, SigningKey, SymmetricKey, VerifyingKey};

use crate::{
    Checkpoint, LogTail,
    format::{self, ChainHead, FrameHeader, FrameMetadata, Header, OPEN_PADDING, PreviousEnd},
};

/// A reader verifies a whole segment to show its newest records, so segments are kept small.
const SEGMENT_ROTATION_BYTES: u64 = 4 << 20;
/// Files are extended with zeros in steps of this size: a sync that changes no file size costs half as much.
const PREALLOCATION_BYTES: u64 = 512 << 10;

/// An in-memory signing key for one run of a writer, endorsed by the vault's root key.
pub struct LogSigner {
    signer: SigningKey,
    root: VerifyingKey,
    endorsement: Signature,
}

impl LogSigner {
    pub fn endorsed_by(root: &SigningKey) -> Self {
        let signer = SigningKey::generate();
        let endorsement = root.sign(format::ENDORSEMENT_CONTEXT, &signer.verifying_key().0.0);
        Self { signer, root: root.verifying_key(), endorsement }
    }
}

/// Encoded records for one frame.
#[derive(Default)]
pub(crate) struct Batch {
    pub(crate) lines: Vec<u8>,
    pub(crate) records: u32,
}

pub(crate) struct SegmentWriter {
    directory: PathBuf,
    log_signer: LogSigner,
    segment: Segment,
    /// The newest segment number at the time a mismatch with the vault was found.
    mismatch_segment: Option<u64>,
}

struct Segment {
    file: File,
    path: PathBuf,
    inode: u64,
    recipient: PublicKey,
    key: SymmetricKey,
    head: Checkpoint,
    /// Offset of the end of the last synced frame.
    end: u64,
    size: u64,
    /// Set when a failed write or sync leaves the file's state unknown. Nothing more is appended to it.
    poisoned: bool,
}

impl SegmentWriter {
    pub(crate) fn start(
        directory: &Path,
        log_signer: LogSigner,
        recipient: PublicKey,
        tail: &LogTail,
        metadata: FrameMetadata,
    ) -> io::Result<Self> {
        if let Some((length, _)) = tail.unclosed {
            let file = OpenOptions::new()
                .write(true)
                .open(directory.join(format::segment_file_name(tail.segment)))?;
            truncate_and_sync(&file, length as u64)?;
        }
        let previous_end = match (&tail.mismatch, tail.unclosed) {
            (Some(_), _) => PreviousEnd::Mismatch,
            (None, Some(_)) => PreviousEnd::Crash,
            (None, None) => PreviousEnd::Clean,
        };
        let previous =
            SegmentEnd { segment: tail.segment, records: tail.records, digest: tail.digest, previous_end };
        let segment = Segment::create(directory, &log_signer, recipient, previous, metadata)?;
        Ok(Self { directory: directory.into(), log_signer, segment, mismatch_segment: None })
    }

    pub(crate) fn head(&self) -> Checkpoint {
        self.segment.head
    }

    /// Starts a new segment at the next frame, flagged as following a mismatch.
    pub(crate) fn flag_mismatch(&mut self, newest_segment: u64) {
        (self.mismatch_segment, self.segment.poisoned) = (Some(newest_segment), true);
    }

    /// Returns once the batch is on disk.
    pub(crate) fn append(
        &mut self,
        batch: &Batch,
        recipient: PublicKey,
        metadata: FrameMetadata,
    ) -> io::Result<()> {
        if self.segment.poisoned
            || self.segment.end >= SEGMENT_ROTATION_BYTES
            || self.segment.recipient != recipient
        {
            self.rotate_segment(recipient, metadata)?;
        }
        let (frame, chain_head) = self.segment.encode_frame(&self.log_signer, batch, false, metadata);
        self.segment.preallocate(frame.len() as u64)?;
        self.segment.write_frame(&frame, chain_head, batch.records)
    }

    pub(crate) fn close(&mut self, metadata: FrameMetadata) -> io::Result<()> {
        if self.segment.poisoned {
            self.rotate_segment(self.segment.recipient, metadata)?;
        }
        let (frame, chain_head) =
            self.segment.encode_frame(&self.log_signer, &Batch::default(), true, metadata);
        self.segment.size = self.segment.end + frame.len() as u64;
        truncate_and_sync(&self.segment.file, self.segment.size)?;
        self.segment.write_frame(&frame, chain_head, 0)
    }

    fn rotate_segment(&mut self, recipient: PublicKey, metadata: FrameMetadata) -> io::Result<()> {
        self.segment.poisoned = true;
        truncate_and_sync(&self.segment.file, self.segment.end)?;
        let Checkpoint { segment, records, chain_head, .. } = self.segment.head;
        let (segment, previous_end) = match self.mismatch_segment {
            Some(newest) => (segment.max(newest), PreviousEnd::Mismatch),
            None => (segment, PreviousEnd::Clean),
        };
        let previous = SegmentEnd { segment, records, digest: chain_head.digest(), previous_end };
        self.segment = Segment::create(&self.directory, &self.log_signer, recipient, previous, metadata)?;
        self.mismatch_segment = None;
        Ok(())
    }
}

/// The end of the segment that precedes a new one.
struct SegmentEnd {
    segment: u64,
    records: u64,
    digest: sealpoint_crypto::Digest,
    previous_end: PreviousEnd,
}

impl Segment {
    fn create(
        directory: &Path,
        log_signer: &LogSigner,
        recipient: PublicKey,
        previous: SegmentEnd,
        metadata: FrameMetadata,
    ) -> io::Result<Self> {
        let (key, capsule) = recipient.encapsulate(format::ENCRYPTION_CONTEXT).map_err(io::Error::other)?;
        let header = Header {
            segment: previous.segment + 1,
            records_before: previous.records,
            previous: previous.digest,
            previous_end: previous.previous_end,
            root: log_signer.root,
            signer: log_signer.signer.verifying_key(),
            endorsement: log_signer.endorsement,
            recipient,
            capsule,
        };
        let mut bytes = header.encode();
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        let (file, temporary_path) =
            tempfile::Builder::new().prefix(".segment-").tempfile_in(directory)?.into_parts();
        let mut segment = Self {
            inode: file.metadata()?.ino(),
            file,
            path: directory.join(format::segment_file_name(header.segment)),
            recipient,
            key,
            head: Checkpoint {
                root: log_signer.root,
                segment: header.segment,
                records: previous.records,
                chain_head: ChainHead::from_header(&bytes),
            },
            end: 0,
            size: 0,
            poisoned: false,
        };
        let (frame, chain_head) = segment.encode_frame(log_signer, &Batch::default(), false, metadata);
        bytes.extend(frame);
        segment.file.write_all(&bytes)?;
        segment.file.sync_all()?;
        temporary_path.persist(&segment.path)?;
        File::open(directory)?.sync_all()?;
        (segment.head.chain_head, segment.end, segment.size) =
            (chain_head, bytes.len() as u64, bytes.len() as u64);
        Ok(segment)
    }

    fn encode_frame(
        &mut self,
        log_signer: &LogSigner,
        batch: &Batch,
        closing: bool,
        metadata: FrameMetadata,
    ) -> (Vec<u8>, ChainHead) {
        let length = FrameHeader::EMPTY_FRAME_LEN + batch.lines.len();
        let mut frame = Vec::with_capacity(length);
        FrameHeader { length, closing, records: batch.records, metadata }.encode(&mut frame);
        frame.extend(self.key.seal(0, &batch.lines));
        self.key = format::ratchet_key(&self.key);
        // The key is ratcheted, so no other frame may follow until this one is written.
        self.poisoned = self.end > 0;
        let hash = self.head.chain_head.next_hash(&frame);
        let signature = log_signer.signer.sign(format::SIGNATURE_CONTEXT, &hash.0);
        frame.extend(signature.0);
        (frame, ChainHead { hash, signature })
    }

    fn preallocate(&mut self, length: u64) -> io::Result<()> {
        // One page per write: a large write creates large page-cache folios, which are slow to sync.
        const ZEROS: [u8; 4096] = [0; 4096];
        let required_size = self.end + length + OPEN_PADDING as u64;
        if required_size > self.size {
            let size = required_size.next_multiple_of(
                PREALLOCATION_BYTES.min(required_size.next_power_of_two()).max(ZEROS.len() as u64),
            );
            while self.size < size {
                let count = ZEROS.len() - self.size as usize % ZEROS.len();
                self.file.write_all_at(&ZEROS[..count], self.size)?;
                self.size += count as u64;
            }
            self.file.sync_data()?;
        }
        Ok(())
    }

    fn write_frame(&mut self, frame: &[u8], chain_head: ChainHead, records: u32) -> io::Result<()> {
        self.file.write_all_at(frame, self.end)?;
        self.file.sync_data()?;
        // A record counts only if the file is still linked at its path and was not truncated.
        let file_metadata = self.path.metadata()?;
        if file_metadata.ino() != self.inode || file_metadata.len() != self.size {
            return Err(io::Error::other("the log file was replaced or truncated by another program"));
        }
        self.end += frame.len() as u64;
        self.head.chain_head = chain_head;
        self.head.records += u64::from(records);
        self.poisoned = false;
        Ok(())
    }
}

/// Truncates a segment to `length`, the end of its last complete frame, and syncs it.
fn truncate_and_sync(file: &File, length: u64) -> io::Result<()> {
    file.set_len(length)?;
    file.sync_all()
}
