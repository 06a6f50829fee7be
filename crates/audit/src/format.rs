//! The binary layout of a segment (log format 1): a header, then frames.

use bytes::{Buf, BufMut};
use sealpoint_crypto::{Digest, Hex, PublicKey, Signature, SymmetricKey, VerifyingKey, sha256};

pub(crate) const MAGIC: &[u8; 14] = b"sealpoint log\n";
pub(crate) const VERSION: u16 = 1;
pub(crate) const ENDORSEMENT_CONTEXT: &str = "sealpoint v1 log signer";
pub(crate) const SIGNATURE_CONTEXT: &str = "sealpoint v1 log frame";
pub(crate) const ENCRYPTION_CONTEXT: &[u8] = b"sealpoint v1 log segment";
pub(crate) const SIGNATURE_LEN: usize = 64;
/// Minimum number of trailing zeros in a segment that is open for writing. A closed segment has none.
pub(crate) const OPEN_PADDING: usize = 64;
pub(crate) const MAX_FRAME_BYTES: usize = 8 << 20;
pub(crate) const MAX_SEGMENT_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub(crate) struct Header {
    pub(crate) segment: u64,
    /// Total record count of the preceding segments.
    pub(crate) records_before: u64,
    pub(crate) previous: Digest,
    pub(crate) previous_end: PreviousEnd,
    pub(crate) root: VerifyingKey,
    pub(crate) signer: VerifyingKey,
    pub(crate) endorsement: Signature,
    pub(crate) recipient: PublicKey,
    pub(crate) capsule: Hex<32>,
}

/// How the preceding segment ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PreviousEnd {
    Clean = 0,
    Crash = 1,
    Mismatch = 2,
}

/// The unencrypted prefix of a frame.
#[derive(Clone, Copy)]
pub(crate) struct FrameHeader {
    /// Length of the whole frame, including its signature.
    pub(crate) length: usize,
    pub(crate) closing: bool,
    pub(crate) records: u32,
    pub(crate) metadata: FrameMetadata,
}

/// State that every frame repeats, so that a reader needs only the newest frame.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct FrameMetadata {
    pub(crate) vault_generation: u64,
    /// Segments before this one were pruned by the operator.
    pub(crate) first_kept: u64,
}

impl Header {
    pub(crate) const LEN: usize = MAGIC.len() + 2 + 8 + 8 + 32 + 1 + 32 + 32 + 64 + 32 + 32;

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.put_u16(VERSION);
        bytes.put_u64(self.segment);
        bytes.put_u64(self.records_before);
        bytes.put_slice(&self.previous.0);
        bytes.put_u8(self.previous_end as u8);
        for field in
            [&self.root.0.0[..], &self.signer.0.0, &self.endorsement.0, &self.recipient.0.0, &self.capsule.0]
        {
            bytes.put_slice(field);
        }
        bytes
    }

    /// `bytes` start after the magic and the version.
    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        let bytes = &mut bytes;
        Some(Self {
            segment: bytes.try_get_u64().ok()?,
            records_before: bytes.try_get_u64().ok().filter(|count| *count < 1 << 62)?,
            previous: read_field(bytes)?,
            previous_end: *[PreviousEnd::Clean, PreviousEnd::Crash, PreviousEnd::Mismatch]
                .get(usize::from(bytes.try_get_u8().ok()?))?,
            root: VerifyingKey(read_field(bytes)?),
            signer: VerifyingKey(read_field(bytes)?),
            endorsement: read_field(bytes)?,
            recipient: PublicKey(read_field(bytes)?),
            capsule: read_field(bytes)?,
        })
    }
}

impl FrameHeader {
    pub(crate) const LEN: usize = 4 + 1 + 4 + 8 + 8;
    /// The length of a frame with no records.
    pub(crate) const EMPTY_FRAME_LEN: usize = Self::LEN + SymmetricKey::TAG_LENGTH + SIGNATURE_LEN;

    pub(crate) fn encode(&self, bytes: &mut Vec<u8>) {
        bytes.put_u32(self.length as u32);
        bytes.put_u8(self.closing.into());
        bytes.put_u32(self.records);
        bytes.put_u64(self.metadata.vault_generation);
        bytes.put_u64(self.metadata.first_kept);
    }

    pub(crate) fn decode(mut bytes: &[u8]) -> Option<Self> {
        Some(Self {
            length: Self::length(bytes)?,
            closing: {
                bytes.advance(4);
                bytes.try_get_u8().ok()? != 0
            },
            records: bytes.try_get_u32().ok()?,
            metadata: FrameMetadata {
                vault_generation: bytes.try_get_u64().ok()?,
                first_kept: bytes.try_get_u64().ok()?,
            },
        })
    }

    pub(crate) fn length(mut bytes: &[u8]) -> Option<usize> {
        Some(bytes.try_get_u32().ok()? as usize)
            .filter(|length| (Self::EMPTY_FRAME_LEN..=MAX_FRAME_BYTES).contains(length))
    }
}

/// The head of the chain: the hash that the newest frame signs, and its signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ChainHead {
    pub(crate) hash: Digest,
    pub(crate) signature: Signature,
}

impl ChainHead {
    pub(crate) fn from_header(header: &[u8]) -> Self {
        Self { hash: sha256(&[header]), signature: Hex::ZERO }
    }

    /// Covers the previous signature too, so the newest signature authenticates every earlier byte.
    pub(crate) fn next_hash(&self, unsigned_frame: &[u8]) -> Digest {
        sha256(&[&self.hash.0, &self.signature.0, unsigned_frame])
    }

    /// The value of `previous` in the next segment's header.
    pub(crate) fn digest(&self) -> Digest {
        self.next_hash(&[])
    }
}

/// Derives the next frame's key. Earlier keys cannot be derived from it.
pub(crate) fn ratchet_key(key: &SymmetricKey) -> SymmetricKey {
    key.derive_key("sealpoint v1 log ratchet", &[])
}

pub(crate) fn segment_file_name(segment: u64) -> String {
    format!("{segment:08}.log")
}

pub(crate) fn read_field<const N: usize>(bytes: &mut &[u8]) -> Option<Hex<N>> {
    let mut field = [0; N];
    bytes.try_copy_to_slice(&mut field).ok()?;
    Some(Hex(field))
}
