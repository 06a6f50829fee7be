//! Pagination of long results. Clients truncate at about 10,000 tokens, so the remainder is cached and can
//! be read without repeating the action.

use std::collections::VecDeque;

use data_encoding::BASE64;
use sealpoint_types::{Id, Refusal, RefusalCode};
use serde::Serialize;

pub(crate) const PAGE_SIZE: usize = 30_000;
const MAX_CACHE_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct PageCache(VecDeque<(Id, String)>);

pub(crate) struct Page {
    pub(crate) text: String,
    pub(crate) continuation: Option<Continuation>,
}

/// The arguments for `read_more`.
#[derive(Serialize)]
pub(crate) struct Continuation {
    id: Id,
    offset: usize,
    total: usize,
}

impl PageCache {
    /// Returns the first `max_bytes` of `text`, and caches `text` if it is longer.
    pub(crate) fn paginate(&mut self, text: String, max_bytes: usize) -> Page {
        let id = Id::random();
        let page = slice_page(id, &text, 0, max_bytes);
        if page.continuation.is_some() {
            self.0.push_back((id, text));
            while self.0.iter().map(|(_, text)| text.len()).sum::<usize>() > MAX_CACHE_BYTES
                && self.0.len() > 1
            {
                self.0.pop_front();
            }
        }
        page
    }

    pub(crate) fn get_page(&self, id: &str, offset: usize) -> Result<Page, Refusal> {
        let entry = self.0.iter().find(|(cached_id, _)| id.parse() == Ok(*cached_id));
        let (id, text) =
            entry.ok_or_else(|| Refusal::new(RefusalCode::BadRequest, "`id` matches no cached result"))?;
        Ok(slice_page(*id, text, text.floor_char_boundary(offset), PAGE_SIZE))
    }
}

impl Continuation {
    pub(crate) fn format_notice(&self) -> String {
        let Self { id, offset, total } = self;
        format!(
            "Truncated at byte {offset} of {total}. For the rest, call read_more with id \"{id}\" and offset {offset}; do not repeat the action."
        )
    }
}

/// Returns `bytes` as UTF-8, or else as base64. The flag is true for base64.
pub(crate) fn encode_as_text(mut bytes: Vec<u8>, is_complete: bool) -> (String, bool) {
    // Truncation inside a UTF-8 sequence does not make the text binary.
    if let Err(error) = str::from_utf8(&bytes)
        && !is_complete
        && error.error_len().is_none()
    {
        bytes.truncate(error.valid_up_to());
    }
    String::from_utf8(bytes)
        .map_or_else(|error| (BASE64.encode(error.as_bytes()), true), |text| (text, false))
}

fn slice_page(id: Id, text: &str, offset: usize, max_bytes: usize) -> Page {
    let end = text.floor_char_boundary(offset + max_bytes);
    Page {
        text: text[offset..end].into(),
        continuation: (end < text.len()).then_some(Continuation { id, offset: end, total: text.len() }),
    }
}
