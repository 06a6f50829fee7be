use std::{fmt, str::FromStr};

use sealpoint_crypto::VerifyingKey;

use crate::{Error, format::ChainHead};

const TAG: &str = "sealpoint-checkpoint-1";

/// The log's signed head at one point in time. Every later state of the same log contains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub root: VerifyingKey,
    pub segment: u64,
    pub records: u64,
    pub(crate) chain_head: ChainHead,
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { root, segment, records, chain_head } = self;
        write!(f, "{TAG} {} {segment} {records} {} {}", root.0, chain_head.hash, chain_head.signature)
    }
}

impl Checkpoint {
    /// Extracts every checkpoint from free text, in which lines may be wrapped at spaces.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, Error> {
        let text = text.to_ascii_lowercase();
        let checkpoints: Option<Vec<_>> = text.split(TAG).skip(1).map(Self::from_fields).collect();
        checkpoints.filter(|checkpoints| !checkpoints.is_empty()).ok_or(Error::InvalidCheckpoint)
    }

    fn from_fields(text: &str) -> Option<Self> {
        let mut fields = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|field| !field.is_empty());
        Some(Self {
            root: VerifyingKey(fields.next()?.parse().ok()?),
            segment: fields.next()?.parse().ok()?,
            records: fields.next()?.parse().ok()?,
            chain_head: ChainHead {
                hash: fields.next()?.parse().ok()?,
                signature: fields.next()?.parse().ok()?,
            },
        })
    }
}

impl FromStr for Checkpoint {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self, Error> {
        line.strip_prefix(TAG).and_then(Self::from_fields).ok_or(Error::InvalidCheckpoint)
    }
}
