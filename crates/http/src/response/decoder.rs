//! An incremental decoder for content codings. A body that is not in its declared coding is passed through.

use std::{io, mem};

use async_compression::{
    codecs::{BrotliDecoder, DecodeV2, DeflateDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder},
    core::util::{PartialBuffer, WriteBuffer},
    zstd::DParameter,
};
use bytes::{Buf, Bytes};
use http::HeaderMap;

use super::encoding::ContentEncoding;

const OUTPUT_CHUNK_BYTES: usize = 32 << 10;
const MAX_LAYERS: usize = 4;
/// A body is a decompression bomb if its layers together yield more than this plus the maximum ratio times its size.
const DECODED_BYTES_ALLOWANCE: u64 = 64 << 20;
/// Slightly more than deflate can reach.
const MAX_COMPRESSION_RATIO: u64 = 1100;
/// 128 MiB, the default limit of the `zstd` program.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;
const MAGIC_BYTES: usize = 4;
const MIN_TEXT_BYTES: usize = 16;
const MAX_UNCONFIRMED_BYTES: usize = 1 << 20;

pub(super) struct Decoder {
    /// The outermost coding first.
    layers: Vec<Layer>,
    buffer: Vec<u8>,
    encoded_bytes: u64,
    /// The output of all layers.
    decoded_bytes: u64,
}

#[derive(Default)]
struct Layer {
    /// The declared coding. It applies to the first member only.
    label: Option<ContentEncoding>,
    input: Bytes,
    state: State,
}

#[derive(Default)]
enum State {
    /// At the start of the body, or after a gzip member or a zstd frame.
    #[default]
    Detecting,
    Decoding(Member),
    Passthrough,
}

struct Member {
    codec: Box<dyn DecodeV2 + Send>,
    /// The consumed input, while neither a magic number nor output has confirmed the coding.
    unconfirmed_input: Option<Vec<u8>>,
    has_magic_number: bool,
    /// zstd yields nothing of a block until the block is complete.
    buffers_blocks: bool,
    needs_flush: bool,
    last_input_gave_output: bool,
}

impl Decoder {
    pub(super) fn new(encodings: &[ContentEncoding]) -> io::Result<Self> {
        if encodings.len() > MAX_LAYERS {
            let message = format!("it has {} content codings; the limit is {MAX_LAYERS}", encodings.len());
            return Err(io::Error::other(message));
        }
        let layers = encodings.iter().rev().map(|label| Layer { label: Some(*label), ..Layer::default() });
        Ok(Self {
            layers: layers.collect(),
            buffer: vec![0; OUTPUT_CHUNK_BYTES],
            encoded_bytes: 0,
            decoded_bytes: 0,
        })
    }

    pub(super) fn push_input(&mut self, chunk: Bytes) {
        self.encoded_bytes += chunk.len() as u64;
        self.layers[0].push_input(chunk);
    }

    /// Runs one codec step, whose output may be empty, so that the caller can yield between steps.
    /// Returns `None` when more input is needed, or at the end if `is_input_complete`.
    pub(super) fn read_output(&mut self, is_input_complete: bool) -> io::Result<Option<Bytes>> {
        let output =
            read_layers(&mut self.layers, &mut self.buffer, is_input_complete, &mut self.decoded_bytes)?;
        if self.decoded_bytes > DECODED_BYTES_ALLOWANCE + MAX_COMPRESSION_RATIO * self.encoded_bytes {
            return Err(io::Error::other("it is a decompression bomb"));
        }
        Ok(output)
    }

    /// Whether the output so far includes everything that the input so far encodes.
    pub(super) fn is_drained(&self) -> bool {
        self.layers.iter().all(|layer| match &layer.state {
            State::Decoding(member) if member.buffers_blocks => member.last_input_gave_output,
            State::Decoding(_) | State::Detecting | State::Passthrough => layer.input.is_empty(),
        })
    }

    pub(super) fn is_inside_member(&self) -> bool {
        self.layers.iter().any(|layer| matches!(layer.state, State::Decoding(_)))
    }
}

/// Undoes the content codings of a complete body. Fails if the result exceeds `max_bytes`.
pub(crate) fn decode_body(headers: &HeaderMap, body: Bytes, max_bytes: usize) -> io::Result<Bytes> {
    let encodings = ContentEncoding::from_headers(headers);
    if encodings.is_empty() {
        return Ok(body);
    }
    let (mut decoder, mut decoded) = (Decoder::new(&encodings)?, Vec::new());
    decoder.push_input(body);
    while let Some(output) = decoder.read_output(true)? {
        decoded.extend_from_slice(&output);
        // This loop does not yield, so the output of the outer layers is limited too.
        if decoded.len() > max_bytes || decoder.decoded_bytes > max_bytes.saturating_mul(MAX_LAYERS) as u64 {
            return Err(io::Error::other(format!("it decodes to more than {max_bytes} bytes")));
        }
    }
    if decoder.is_inside_member() { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(decoded.into()) }
}

/// Advances the innermost layer that can make progress, and adds its output to `decoded_bytes`.
fn read_layers(
    layers: &mut [Layer],
    buffer: &mut [u8],
    is_input_complete: bool,
    decoded_bytes: &mut u64,
) -> io::Result<Option<Bytes>> {
    let Some((innermost, outer)) = layers.split_last_mut() else { return Ok(None) };
    let mut output = innermost.read_output(buffer, false)?;
    if output.is_none() {
        if let Some(input) = read_layers(outer, buffer, is_input_complete, decoded_bytes)? {
            innermost.push_input(input);
            return Ok(Some(Bytes::new()));
        }
        output = innermost.read_output(buffer, is_input_complete)?;
    }
    *decoded_bytes += output.as_ref().map_or(0, Bytes::len) as u64;
    Ok(output)
}

impl Layer {
    fn push_input(&mut self, chunk: Bytes) {
        self.input = if self.input.is_empty() { chunk } else { [&self.input[..], &chunk].concat().into() };
    }

    fn read_output(&mut self, buffer: &mut [u8], is_input_complete: bool) -> io::Result<Option<Bytes>> {
        let member = loop {
            match &mut self.state {
                State::Passthrough => {
                    return Ok(Some(mem::take(&mut self.input)).filter(|input| !input.is_empty()));
                }
                State::Detecting if self.input.len() < if is_input_complete { 1 } else { MAGIC_BYTES } => {
                    return Ok(None);
                }
                State::Detecting => {
                    self.state = Member::detect(&self.input, self.label.take())
                        .map_or(State::Passthrough, State::Decoding);
                }
                State::Decoding(member) => break member,
            }
        };
        let mut output = WriteBuffer::new_initialized(buffer);
        let result = if member.needs_flush || !self.input.is_empty() {
            member.decode_step(&mut self.input, &mut output)
        } else if !is_input_complete {
            return Ok(None);
        } else {
            match member.codec.finish(&mut output) {
                Ok(true) => Ok(true),
                _ if member.unconfirmed_input.is_some() => Err(io::ErrorKind::UnexpectedEof.into()),
                _ => return Ok(None),
            }
        };
        match result {
            Ok(false) => {}
            Ok(true) => self.state = State::Detecting,
            Err(error) if member.has_magic_number => return Err(error),
            Err(_) => {
                let consumed = member.unconfirmed_input.take().unwrap_or_default();
                (self.input, self.state) = ([&consumed[..], &self.input].concat().into(), State::Passthrough);
            }
        }
        Ok(Some(Bytes::copy_from_slice(output.written())))
    }
}

impl Member {
    /// A magic number takes precedence over `label`.
    fn detect(input: &[u8], label: Option<ContentEncoding>) -> Option<Self> {
        let is_zstd = matches!(input, [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..]);
        let is_gzip = input.starts_with(&[0x1f, 0x8b, 8]);
        let is_zlib = matches!(*input, [method, flags, ..] if method & 0x8f == 8 && u16::from_be_bytes([method, flags]) % 31 == 0);
        // Brotli and bare deflate have no magic number, and may decode plain text to garbage without an error.
        let is_text = input.len() >= MIN_TEXT_BYTES
            && input
                .iter()
                .take(4 * MIN_TEXT_BYTES)
                .all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace());
        let codec: Box<dyn DecodeV2 + Send> = match label {
            _ if is_text && !is_zstd => return None,
            _ if is_gzip => Box::new(GzipDecoder::new()),
            _ if is_zstd => {
                Box::new(ZstdDecoder::new_with_params(&[DParameter::window_log_max(MAX_ZSTD_WINDOW_LOG)]))
            }
            Some(ContentEncoding::Brotli) => Box::new(BrotliDecoder::new()),
            Some(_) if is_zlib => Box::new(ZlibDecoder::new()),
            // Some servers omit the zlib header.
            Some(ContentEncoding::Deflate) => Box::new(DeflateDecoder::new()),
            Some(ContentEncoding::Gzip | ContentEncoding::Zstd) | None => return None,
        };
        let has_magic_number = is_gzip || is_zstd;
        Some(Self {
            codec,
            unconfirmed_input: (!has_magic_number).then(Vec::new),
            has_magic_number,
            buffers_blocks: is_zstd,
            needs_flush: false,
            last_input_gave_output: false,
        })
    }

    /// Returns whether the member has ended.
    fn decode_step(&mut self, input: &mut Bytes, output: &mut WriteBuffer<'_>) -> io::Result<bool> {
        let mut has_ended = false;
        if self.needs_flush {
            self.needs_flush = !self.codec.flush(output)?;
        } else {
            // The last byte goes in alone: output from it shows that the input ends at a block boundary.
            let len = if self.buffers_blocks { (input.len() - 1).max(1) } else { input.len() };
            let mut unread = PartialBuffer::new(&input[..len]);
            has_ended = self.codec.decode(&mut unread, output)?;
            self.unconfirmed_input.iter_mut().for_each(|consumed| consumed.extend(unread.written()));
            let consumed_len = unread.written_len();
            input.advance(consumed_len);
            (self.needs_flush, self.last_input_gave_output) = (true, false);
        }
        let has_output = output.written_len() > 0;
        self.last_input_gave_output |= has_output;
        self.unconfirmed_input.take_if(|consumed| has_output || consumed.len() > MAX_UNCONFIRMED_BYTES);
        Ok(has_ended)
    }
}
