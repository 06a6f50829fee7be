//! gRPC message framing.

use sealpoint_connector::BoxError;

/// Tracks gRPC length prefixes. The redactor must flush at each message boundary, because the peer may
/// wait for a response to that message.
#[derive(Default)]
pub(crate) struct GrpcFrameTracker {
    prefix: Vec<u8>,
    remaining: usize,
}

impl GrpcFrameTracker {
    /// Returns the offset in `chunk` at which the last complete message ends, or 0 if none does.
    pub(crate) fn find_last_message_end(&mut self, chunk: &[u8]) -> Result<usize, BoxError> {
        let (mut offset, mut end) = (0, 0);
        while offset < chunk.len() {
            if self.remaining == 0 {
                self.prefix.push(chunk[offset]);
                offset += 1;
                let &[flags, a, b, c, d] = &self.prefix[..] else { continue };
                if flags & 1 != 0 {
                    return Err("a compressed gRPC message cannot be checked for secrets".into());
                }
                self.remaining = u32::from_be_bytes([a, b, c, d]) as usize;
                self.prefix.clear();
            }
            let consumed = self.remaining.min(chunk.len() - offset);
            (offset, self.remaining) = (offset + consumed, self.remaining - consumed);
            if self.remaining == 0 {
                end = offset;
            }
        }
        Ok(end)
    }
}
