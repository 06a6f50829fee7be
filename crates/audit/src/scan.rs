//! Reads and verifies one segment. Needs no secret.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use crate::{
    Checkpoint, Error, Result,
    format::{self, ChainHead, FrameHeader, Header, OPEN_PADDING, SIGNATURE_LEN},
};

/// A segment whose signer is endorsed and whose frames all have valid signatures.
pub(crate) struct VerifiedSegment {
    pub(crate) header: Header,
    /// Never empty: a segment file is renamed into place only after its first frame is synced.
    pub(crate) frames: Vec<Frame>,
    /// Length of a partially written last frame.
    pub(crate) torn_bytes: usize,
    bytes: Vec<u8>,
}

pub(crate) struct Frame {
    pub(crate) offset: usize,
    pub(crate) head: FrameHeader,
    pub(crate) chain_head: ChainHead,
    /// Total record count of the log, including this frame.
    pub(crate) records_after: u64,
}

/// Returns the sorted numbers of the segments in `directory`.
pub(crate) fn list_segments(directory: &Path) -> Result<Vec<u64>> {
    let names = fs::read_dir(directory).and_then(|entries| {
        entries.map(|entry| entry.map(|entry| entry.file_name())).collect::<io::Result<Vec<_>>>()
    });
    let names = match names {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        names => names.map_err(|cause| Error::Io { path: directory.into(), cause })?,
    };
    let number = |name: &str| {
        let number = u64::from(name.strip_suffix(".log")?.parse::<u32>().ok()?);
        (name == format::segment_file_name(number)).then_some(number)
    };
    let mut numbers: Vec<_> = names.iter().filter_map(|name| number(name.to_str()?)).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

/// Reads a segment's header without verifying it.
pub(crate) fn peek_header(directory: &Path, number: u64) -> Option<Header> {
    Header::decode(read_file(directory, number, Header::LEN as u64).ok()?.get(format::MAGIC.len() + 2..)?)
}

impl VerifiedSegment {
    /// Only the newest segment may end in padding or a torn frame.
    pub(crate) fn read(directory: &Path, number: u64, is_newest: bool) -> Result<Self> {
        let try_read =
            || Self::parse(number, read_file(directory, number, format::MAX_SEGMENT_BYTES)?, is_newest);
        // A read that races with the writer can look corrupt.
        try_read().or_else(|_| try_read()).or_else(|_| try_read())
    }

    pub(crate) fn parse(number: u64, bytes: Vec<u8>, is_newest: bool) -> Result<Self> {
        let damaged =
            |offset, reason| Error::Damaged { file: format::segment_file_name(number), offset, reason };
        let header = parse_header(number, &bytes)?;
        let mut frames = split_frames(&header, &bytes);
        let verify_frame = |frame: &Frame| {
            header.signer.verify(
                format::SIGNATURE_CONTEXT,
                &frame.chain_head.hash.0,
                &frame.chain_head.signature,
            )
        };
        // Corruption invalidates every later signature, so one check detects it and bisection locates it.
        if frames.last().is_some_and(|frame| verify_frame(frame).is_err()) {
            frames.truncate(frames.partition_point(|frame| verify_frame(frame).is_ok()));
        }
        let last = frames.last().ok_or(damaged(0, "the header or the first frame was changed"))?;
        let end = last.end();
        let rest = &bytes[end..];
        let torn_bytes = rest.iter().rposition(|byte| *byte != 0).map_or(0, |index| index + 1);
        if last.head.closing && !rest.is_empty() {
            return Err(damaged(end, "bytes follow the closing record"));
        }
        let may_be_torn = is_newest
            && rest.len() - torn_bytes >= OPEN_PADDING
            && torn_bytes <= FrameHeader::length(rest).unwrap_or(format::MAX_FRAME_BYTES);
        if !rest.is_empty() && !may_be_torn {
            return Err(damaged(
                end,
                "this frame is not the one that was signed: it was changed, cut or moved",
            ));
        }
        Ok(Self { header, frames, torn_bytes, bytes })
    }

    pub(crate) fn last(&self) -> &Frame {
        self.frames.last().expect("a scanned segment has a frame")
    }

    pub(crate) fn ciphertext(&self, frame: &Frame) -> &[u8] {
        &self.bytes[frame.offset + FrameHeader::LEN..frame.end() - SIGNATURE_LEN]
    }

    pub(crate) fn checkpoint(&self, frame: &Frame) -> Checkpoint {
        let Header { root, segment, .. } = self.header;
        Checkpoint { root, segment, records: frame.records_after, chain_head: frame.chain_head }
    }

    pub(crate) fn contains(&self, checkpoint: &Checkpoint) -> bool {
        self.frames.iter().any(|frame| self.checkpoint(frame) == *checkpoint)
    }

    /// Checks that `next` starts exactly where this segment ends.
    pub(crate) fn check_successor(&self, next: &Header) -> Result<()> {
        let last = self.last();
        if next.root != self.header.root {
            return Err(Error::ForeignVault);
        }
        if next.previous != last.chain_head.digest() || next.records_before != last.records_after {
            let file = format::segment_file_name(self.header.segment);
            return Err(Error::Damaged {
                file,
                offset: last.end(),
                reason: "the next segment does not continue from here",
            });
        }
        Ok(())
    }
}

impl Frame {
    pub(crate) fn end(&self) -> usize {
        self.offset + self.head.length
    }
}

fn read_file(directory: &Path, number: u64, max_bytes: u64) -> Result<Vec<u8>> {
    let path = directory.join(format::segment_file_name(number));
    // Opening a FIFO would block.
    let Some(metadata) = path.metadata().ok().filter(fs::Metadata::is_file) else {
        return Err(Error::Missing { file: format::segment_file_name(number) });
    };
    let mut bytes = Vec::with_capacity(metadata.len().min(max_bytes) as usize);
    File::open(&path)
        .and_then(|file| file.take(max_bytes).read_to_end(&mut bytes))
        .map_err(|cause| Error::Io { path, cause })?;
    Ok(bytes)
}

fn parse_header(number: u64, bytes: &[u8]) -> Result<Header> {
    let file = format::segment_file_name(number);
    let damaged = |reason| Error::Damaged { file: file.clone(), offset: 0, reason };
    let (version, fields) = bytes
        .strip_prefix(format::MAGIC)
        .and_then(<[u8]>::split_first_chunk)
        .ok_or_else(|| damaged("the file does not begin with the segment magic"))?;
    let version = u16::from_be_bytes(*version);
    if version > format::VERSION {
        return Err(Error::NewerVersion { file, version });
    }
    let header = Header::decode(fields).ok_or_else(|| damaged("the header cannot be read"))?;
    if header.segment != number {
        return Err(damaged("the header names another segment than the file name does"));
    }
    header
        .root
        .verify(format::ENDORSEMENT_CONTEXT, &header.signer.0.0, &header.endorsement)
        .map_err(|_| damaged("no unlock endorsed the key that signed this segment"))?;
    Ok(header)
}

fn split_frames(header: &Header, bytes: &[u8]) -> Vec<Frame> {
    let mut frames = Vec::new();
    let mut chain_head = ChainHead::from_header(&bytes[..Header::LEN]);
    let (mut offset, mut records_after) = (Header::LEN, header.records_before);
    while let Some(head) = FrameHeader::decode(&bytes[offset..])
        && let Some((unsigned, signature)) =
            bytes[offset..].get(..head.length).and_then(<[u8]>::split_last_chunk)
    {
        chain_head =
            ChainHead { hash: chain_head.next_hash(unsigned), signature: sealpoint_crypto::Hex(*signature) };
        records_after += u64::from(head.records);
        frames.push(Frame { offset, head, chain_head, records_after });
        offset += head.length;
    }
    frames
}
