use std::{fmt, str::FromStr};

use sealpoint_crypto::Hex;
use serde::{Deserialize, Serialize};

/// Identifies a session or an approval request. Random, so that it is unique across restarts. Not a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Id(Hex<5>);

impl Id {
    pub fn random() -> Self {
        Self(Hex::random())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Id {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim()
            .parse()
            .map(Self)
            .map_err(|_| "an ID has ten characters; see `sp pending` and `sp sessions`")
    }
}

/// Identifies a process uniquely, even after its PID is reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub pid: u32,
    /// An opaque kernel value that is unique to this process. Not a timestamp.
    pub start_marker: u64,
}
