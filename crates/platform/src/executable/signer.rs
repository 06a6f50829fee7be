//! The signer or package that an executable is attributed to.

use std::fmt;

/// Its `Display` form is the first line of an approval request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signer {
    /// A distribution package owns the file, and the running executable matches its checksum.
    Package {
        name: String,
        version: String,
        manager: PackageManager,
    },
    /// A valid code signature whose certificate chain ends at Apple's root.
    Apple {
        authority: String,
        team: Option<String>,
    },
    /// A code signature with no trusted certificate chain.
    AdHoc,
    /// An interpreter, whose signature does not cover the code that it runs.
    Script,
    Unsigned,
    /// The executable could not be read.
    Unidentified,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum PackageManager {
    Dpkg,
    Rpm,
    Pacman,
}

impl Signer {
    pub fn is_signed(&self) -> bool {
        matches!(self, Signer::Package { .. } | Signer::Apple { .. })
    }
}

impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Signer::Package { name, version, manager } => write!(f, "{name} {version} ({manager} package)"),
            Signer::Apple { authority, team: Some(team) } if !authority.contains(team) => {
                write!(f, "{authority} (team {team})")
            }
            Signer::Apple { authority, .. } => f.write_str(authority),
            Signer::AdHoc => f.write_str("ad hoc"),
            Signer::Script => f.write_str("unsigned script"),
            Signer::Unsigned => f.write_str("unsigned"),
            Signer::Unidentified => f.write_str("unidentified"),
        }
    }
}
