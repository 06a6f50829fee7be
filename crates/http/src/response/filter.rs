//! The two ways to process a body: rewrite it with its secrets redacted, or forward it unchanged while
//! inspecting a decoded copy.

use std::collections::VecDeque;

use bytes::Bytes;
use sealpoint_connector::BoxError;
use sealpoint_redact::{Redactor, StreamRedactor};

use super::{decoder::Decoder, grpc::GrpcFrameTracker};

/// Far above the size of a zstd block, the largest unit that a decoder buffers.
const MAX_PENDING_BYTES: u64 = 16 << 20;

pub(super) type Output = VecDeque<Bytes>;

pub(super) struct BodyFilter {
    decoder: Option<Decoder>,
    /// Scans the decoded bytes.
    stream: StreamRedactor,
    grpc: Option<GrpcFrameTracker>,
    inspection: Option<Box<Inspection>>,
}

/// Holds encoded chunks until the bytes that they decode to are known to be free of secrets.
#[derive(Default)]
struct Inspection {
    pending: VecDeque<PendingChunk>,
    /// Scans the encoded bytes, which have uncompressed parts such as a file name.
    encoded_stream: StreamRedactor,
    encoded_bytes: u64,
    decoded_bytes: u64,
    last_chunk_gave_output: bool,
}

struct PendingChunk {
    bytes: Bytes,
    encoded_end: u64,
    /// `None` while the decoder still buffers a part of the chunk.
    decoded_end: Option<u64>,
}

impl BodyFilter {
    pub(super) fn for_rewriting(decoder: Option<Decoder>, stream: StreamRedactor, is_grpc: bool) -> Self {
        Self { decoder, stream, grpc: is_grpc.then(GrpcFrameTracker::default), inspection: None }
    }

    pub(super) fn for_inspection(decoder: Decoder) -> Self {
        Self {
            decoder: Some(decoder),
            stream: StreamRedactor::default(),
            grpc: None,
            inspection: Some(Box::default()),
        }
    }

    pub(super) fn is_inspecting(&self) -> bool {
        self.inspection.is_some()
    }

    /// An inspecting filter yields no more output once this is above 0.
    pub(super) fn count_secrets(&self) -> u64 {
        let encoded_count =
            self.inspection.as_ref().map_or(0, |state| state.encoded_stream.redaction_count());
        self.stream.redaction_count().max(encoded_count)
    }

    pub(super) fn needs_idle_flush(&self) -> bool {
        self.stream.has_insignificant_suffix()
    }

    /// Returns the input that an inspecting filter has not forwarded.
    pub(super) fn into_pending_input(self) -> impl Iterator<Item = Bytes> {
        self.inspection.into_iter().flat_map(|state| state.pending).map(|chunk| chunk.bytes)
    }

    /// Call [`Self::decode_next`] until it returns false before the next chunk.
    pub(super) fn push_input(
        &mut self,
        redactor: &Redactor,
        chunk: Bytes,
        output: &mut Output,
    ) -> Result<(), BoxError> {
        if let Some(inspection) = &mut self.inspection {
            inspection.push_chunk(redactor, chunk.clone())?;
        }
        match &mut self.decoder {
            Some(decoder) => decoder.push_input(chunk),
            None => self.scan_decoded(redactor, chunk, output)?,
        }
        Ok(())
    }

    /// Does a bounded amount of decoding, and returns whether more may remain.
    pub(super) fn decode_next(
        &mut self,
        redactor: &Redactor,
        is_input_complete: bool,
        output: &mut Output,
    ) -> Result<bool, BoxError> {
        let Some(decoder) = &mut self.decoder else { return Ok(false) };
        if let Some(decoded) = decoder.read_output(is_input_complete)? {
            if !decoded.is_empty() {
                self.scan_decoded(redactor, decoded, output)?;
            }
            return Ok(true);
        }
        // A truncated body is forwarded as it is, provided that all of it could be inspected.
        let is_forwardable = self.inspection.is_some() && decoder.is_drained();
        if is_input_complete && decoder.is_inside_member() && !is_forwardable {
            return Err("its compressed data is truncated".into());
        }
        if let Some(inspection) = &mut self.inspection {
            inspection.mark_decoded(decoder.is_drained());
        }
        self.release_inspected(output);
        Ok(false)
    }

    /// Releases the buffered suffix, at the end of the body or when it is idle.
    pub(super) fn flush(&mut self, redactor: &Redactor, output: &mut Output) {
        let redacted = self.stream.flush(redactor, Bytes::new());
        match &mut self.inspection {
            Some(inspection) => drop(inspection.encoded_stream.flush(redactor, Bytes::new())),
            None => output.push_back(redacted),
        }
        self.release_inspected(output);
    }

    fn scan_decoded(
        &mut self,
        redactor: &Redactor,
        mut decoded: Bytes,
        output: &mut Output,
    ) -> Result<(), BoxError> {
        if let Some(inspection) = &mut self.inspection {
            inspection.decoded_bytes += decoded.len() as u64;
            inspection.last_chunk_gave_output = true;
            self.stream.push(redactor, decoded);
            return Ok(());
        }
        if let Some(tracker) = &mut self.grpc
            && let end @ 1.. = tracker.find_last_message_end(&decoded)?
        {
            output.push_back(self.stream.flush(redactor, decoded.split_to(end)));
        }
        output.push_back(self.stream.push(redactor, decoded));
        Ok(())
    }

    fn release_inspected(&mut self, output: &mut Output) {
        let is_clean = self.count_secrets() == 0;
        let Some(inspection) = self.inspection.as_mut().filter(|_| is_clean) else { return };
        let decoded_limit = inspection.decoded_bytes - self.stream.get_buffered_len() as u64;
        let encoded_limit = inspection.encoded_bytes - inspection.encoded_stream.get_buffered_len() as u64;
        while let Some(chunk) = inspection.pending.pop_front_if(|chunk| {
            chunk.encoded_end <= encoded_limit && chunk.decoded_end.is_some_and(|end| end <= decoded_limit)
        }) {
            output.push_back(chunk.bytes);
        }
    }
}

impl Inspection {
    fn push_chunk(&mut self, redactor: &Redactor, bytes: Bytes) -> Result<(), BoxError> {
        if self
            .pending
            .front()
            .is_some_and(|oldest| self.encoded_bytes - oldest.encoded_end > MAX_PENDING_BYTES)
        {
            return Err("over 16 MiB of its compressed data decodes to nothing".into());
        }
        self.encoded_stream.push(redactor, bytes.clone());
        if self.encoded_stream.has_insignificant_suffix() {
            self.encoded_stream.flush(redactor, Bytes::new());
        }
        self.encoded_bytes += bytes.len() as u64;
        self.pending.push_back(PendingChunk { bytes, encoded_end: self.encoded_bytes, decoded_end: None });
        Ok(())
    }

    /// Output from the last chunk completes every block that an earlier chunk began.
    fn mark_decoded(&mut self, is_drained: bool) {
        if std::mem::take(&mut self.last_chunk_gave_output) || is_drained {
            let undecoded = self.pending.iter_mut().rev().skip(usize::from(!is_drained));
            for chunk in undecoded.take_while(|chunk| chunk.decoded_end.is_none()) {
                chunk.decoded_end = Some(self.decoded_bytes);
            }
        }
    }
}
