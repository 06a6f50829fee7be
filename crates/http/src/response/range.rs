//! Range requests. A range is widened upstream and trimmed after redaction, so that no sequence of small
//! ranges reveals a secret.

use std::ops::Range;

use http::{
    HeaderMap, HeaderName, HeaderValue, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_RANGE, RANGE},
    response::Parts,
};

/// Covers the shortest identifying part of a secret in any supported escaping.
pub(super) const MARGIN_BYTES: u64 = 1024;
/// Azure Storage gives its own header precedence.
const RANGE_HEADERS: [HeaderName; 2] = [RANGE, HeaderName::from_static("x-ms-range")];

#[derive(Clone, Copy)]
pub(crate) enum ByteRange {
    /// `last` is inclusive.
    From {
        first: u64,
        last: Option<u64>,
    },
    Suffix(u64),
}

/// A `Content-Range` of bytes.
pub(crate) struct ContentRange {
    bytes: Range<u64>,
    total: Option<u64>,
}

/// The boundaries of a 206 body at which the resource continues and the client's range has no full margin.
#[derive(Clone, Copy)]
pub(super) struct UnpaddedBoundaries {
    pub(super) start: bool,
    pub(super) end: bool,
}

impl UnpaddedBoundaries {
    /// `selection` is the part of the body that is forwarded, or `None` for all of it.
    pub(super) fn find(received: Option<&ContentRange>, selection: Option<&Range<u64>>) -> Option<Self> {
        let Some(ContentRange { bytes, total }) = received else {
            return Some(Self { start: true, end: true });
        };
        let len = bytes.end - bytes.start;
        let selection = selection.cloned().unwrap_or(0..len);
        let start = bytes.start > 0 && selection.start < MARGIN_BYTES;
        let end = Some(bytes.end) != *total && len - selection.end < MARGIN_BYTES;
        (!selection.is_empty() && (start || end)).then_some(Self { start, end })
    }
}

impl ByteRange {
    /// Widens the request's byte range and returns the original. Any other byte range header, such as one
    /// with several ranges, is removed: a server may always ignore it, so every client handles a full response.
    pub(crate) fn widen_request(headers: &mut HeaderMap) -> Option<Self> {
        let mut requested = None;
        for name in RANGE_HEADERS {
            let mut values = headers.get_all(&name).iter().map(|value| value.as_bytes().to_ascii_lowercase());
            let Some(value) = values.find(|value| value.trim_ascii_start().starts_with(b"bytes")) else {
                continue;
            };
            headers.remove(&name);
            requested = str::from_utf8(&value).ok().and_then(Self::parse).map(|range| (name, range));
        }
        let (name, range) = requested?;
        let widened = match range {
            Self::From { first, last } => {
                let last =
                    last.map(|last| last.saturating_add(MARGIN_BYTES).min(i64::MAX as u64).to_string());
                format!("bytes={}-{}", first.saturating_sub(MARGIN_BYTES), last.unwrap_or_default())
            }
            Self::Suffix(len) => format!("bytes=-{}", len.saturating_add(MARGIN_BYTES)),
        };
        headers.insert(name, to_header_value(widened));
        Some(range)
    }

    pub(super) fn request_from_start(headers: &mut HeaderMap) {
        for name in RANGE_HEADERS {
            headers.get_mut(name).into_iter().for_each(|value| *value = HeaderValue::from_static("bytes=0-"));
        }
    }

    /// Rewrites the head of a 206 response to describe this range, and returns the part of its body to forward.
    pub(crate) fn trim_response(self, head: &mut Parts, received: &ContentRange) -> Range<u64> {
        let ContentRange { bytes, total } = received;
        let (start, end) = match self {
            Self::From { first, last } => {
                (first, last.map_or(bytes.end, |last| last.saturating_add(1).min(bytes.end)))
            }
            Self::Suffix(len) => (total.unwrap_or(bytes.end).saturating_sub(len), bytes.end),
        };
        let (start, total) = (start.max(bytes.start), total.map_or("*".into(), |total| total.to_string()));
        let (content_range, selection) = if start < end {
            (format!("bytes {start}-{}/{total}", end - 1), start - bytes.start..end - bytes.start)
        } else {
            head.status = StatusCode::RANGE_NOT_SATISFIABLE;
            head.extensions.remove::<hyper::ext::ReasonPhrase>();
            (format!("bytes */{total}"), 0..0)
        };
        if (start..end) != *bytes {
            // These two cover the bytes that were received, not the whole representation.
            head.headers.remove("content-digest");
            head.headers.remove("content-md5");
            head.headers.insert(CONTENT_RANGE, to_header_value(content_range));
            head.headers.insert(CONTENT_LENGTH, (selection.end - selection.start).into());
        }
        selection
    }

    fn parse(value: &str) -> Option<Self> {
        let (first, last) = value.trim().strip_prefix("bytes=")?.split_once('-')?;
        match (first.trim(), last.trim()) {
            ("", len) => Some(Self::Suffix(len.parse().ok()?)),
            (first, "") => Some(Self::From { first: first.parse().ok()?, last: None }),
            (first, last) => Some(Self::From { first: first.parse().ok()?, last: Some(last.parse().ok()?) }),
        }
    }
}

impl ContentRange {
    pub(crate) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let (range, total) = headers.get(CONTENT_RANGE)?.to_str().ok()?.split_once('/')?;
        let (first, last) =
            range.trim_start_matches("bytes").trim_start_matches([' ', '=']).split_once('-')?;
        let bytes = first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?;
        (!bytes.is_empty()).then(|| Self { bytes, total: total.parse().ok() })
    }

    pub(super) fn is_whole(&self) -> bool {
        self.bytes.start == 0 && Some(self.bytes.end) == self.total
    }
}

/// Whether `Content-Range` names a unit other than bytes, as in `items 0-9/50`.
pub(super) fn has_item_range(headers: &HeaderMap) -> bool {
    let value = headers.get(CONTENT_RANGE).map(|value| value.as_bytes().to_ascii_lowercase());
    value.is_some_and(|value| {
        value.first().is_some_and(u8::is_ascii_alphabetic) && !value.starts_with(b"bytes")
    })
}

fn to_header_value(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("a range consists of visible ASCII")
}
