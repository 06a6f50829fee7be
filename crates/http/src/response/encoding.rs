//! Content codings: their negotiation, and the encoder for a body that had to be decoded for redaction.

use std::{io, pin::Pin};

use async_compression::{Level, tokio::bufread::*};
use futures_util::TryStreamExt;
use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT_ENCODING, CONTENT_ENCODING},
};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

use crate::{
    body::{Body, box_body},
    headers,
};

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(crate) enum ContentEncoding {
    Gzip,
    Deflate,
    #[strum(serialize = "br")]
    Brotli,
    Zstd,
}

impl ContentEncoding {
    /// Returns the supported codings of a response, in the order in which they were applied.
    pub(super) fn from_headers(headers: &HeaderMap) -> Vec<Self> {
        headers::list_items(headers, &CONTENT_ENCODING).filter_map(Self::from_name).collect()
    }

    /// Restricts `Accept-Encoding` to the supported codings, and returns those that the client accepts.
    pub(super) fn negotiate(headers: &mut HeaderMap) -> Vec<Self> {
        let (mut supported, mut has_unsupported) = (Vec::new(), false);
        for item in headers::list_items(headers, &ACCEPT_ENCODING).filter(|item| !item.ends_with(";q=0")) {
            let name = headers::strip_parameters(item);
            match Self::from_name(name) {
                Some(encoding) => supported.push(encoding),
                None => has_unsupported |= !name.eq_ignore_ascii_case("identity"),
            }
        }
        if has_unsupported {
            let names: Vec<_> = supported.iter().map(<&str>::from).collect();
            let value = if names.is_empty() { "identity".into() } else { names.join(", ") };
            headers.insert(ACCEPT_ENCODING, HeaderValue::try_from(value).expect("coding names are tokens"));
        }
        supported
    }

    pub(super) fn encode(self, body: Body) -> Body {
        let input = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        let encoder: Pin<Box<dyn AsyncRead + Send>> = match self {
            Self::Gzip => Box::pin(GzipEncoder::new(input)),
            Self::Deflate => Box::pin(ZlibEncoder::new(input)),
            Self::Brotli => Box::pin(BrotliEncoder::with_quality(input, Level::Precise(4))),
            Self::Zstd => Box::pin(ZstdEncoder::new(input)),
        };
        box_body(StreamBody::new(ReaderStream::with_capacity(encoder, 64 << 10).map_ok(Frame::data)))
    }

    /// Also accepts the legacy `x-` prefix, as in `x-gzip`.
    fn from_name(name: &str) -> Option<Self> {
        name.strip_prefix("x-").or(name.strip_prefix("X-")).unwrap_or(name).parse().ok()
    }
}
