//! Fuzz entry points for the response path.

use bytes::Bytes;
use http::{HeaderValue, Response, header};
use sealpoint_redact::Redactor;

use super::{
    decoder::Decoder,
    encoding::ContentEncoding,
    filter::{BodyFilter, Output},
    range::{ByteRange, ContentRange},
};

/// Asserts that an inspected body is forwarded unchanged, under each declared coding.
pub fn fuzz_inspection(bytes: &[u8]) {
    use ContentEncoding::{Brotli, Deflate, Gzip, Zstd};
    let headers = [(header::CONTENT_ENCODING, HeaderValue::from_static("br, gzip"))].into_iter().collect();
    let _ = super::decode_body(&headers, Bytes::copy_from_slice(bytes), 1 << 20);
    for encodings in [&[Gzip][..], &[Deflate], &[Brotli], &[Zstd], &[Deflate, Gzip]] {
        let mut filter = BodyFilter::for_inspection(Decoder::new(encodings).expect("at most two codings"));
        let (redactor, mut output) = (Redactor::default(), Output::new());
        let is_complete = bytes.chunks(61).chain([&[][..]]).all(|chunk| {
            let mut result =
                filter.push_input(&redactor, Bytes::copy_from_slice(chunk), &mut output).map(|()| true);
            while let Ok(true) = result {
                result = filter.decode_next(&redactor, chunk.is_empty(), &mut output);
            }
            result.is_ok()
        });
        let forwarded = output.make_contiguous().concat();
        assert!(bytes.starts_with(&forwarded) && (forwarded.len() == bytes.len() || !is_complete));
    }
}

/// The first line is a `Range` value, and the second a `Content-Range` value.
pub fn fuzz_ranges(bytes: &[u8]) -> Option<()> {
    let mut values = bytes.split(|byte| *byte == b'\n').map(|line| HeaderValue::from_bytes(line).ok());
    let mut head = Response::new(()).into_parts().0;
    head.headers.insert(header::RANGE, values.next()??);
    head.headers.insert(header::CONTENT_RANGE, values.next()??);
    let received = ContentRange::from_headers(&head.headers)?;
    let selection = ByteRange::widen_request(&mut head.headers)?.trim_response(&mut head, &received);
    assert!(selection.start <= selection.end);
    Some(())
}
