//! Finds secrets in byte streams and overwrites them with a marker of the same length, so framing stays valid.
//!
//! Each secret is indexed in plain, base64 and hexadecimal form. The text is scanned as it is and again with
//! its escapes and line breaks removed, so the index does not grow with the number of escaping styles.

mod encoding;
mod gram_table;
mod index;
mod marker;
mod patterns;
mod private_key;
mod redactor;
mod shared;
mod stream;
mod unescape;
mod write_back;

pub use patterns::is_guessable;
pub use redactor::Redactor;
pub use shared::{RedactorUnavailable, SharedRedactor};
pub use stream::StreamRedactor;
pub use write_back::MarkerDetector;
