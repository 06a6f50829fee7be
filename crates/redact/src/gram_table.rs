//! A hash table of `N`-byte substrings (grams) behind a Bloom filter. Lookups ignore ASCII case.

/// About 8 filter bits for each entry when the table is full.
const MAX_ENTRIES_PER_WORD: usize = 8;
const MIN_FILTER_WORDS: usize = 512;
/// Short chains make a false positive of the filter cheap.
const BUCKETS_PER_WORD: usize = 4;
const END_OF_CHAIN: u32 = u32::MAX;
const FILTER_BITS_SHIFT: u32 = 53;
/// Words with four pseudorandom bits set. A lookup is faster than four shifts.
static FILTER_BITS: [u64; 1 << (64 - FILTER_BITS_SHIFT)] = {
    let (mut words, mut state, mut index) = ([0_u64; _], 1_u64, 0);
    while index < 1 << (64 - FILTER_BITS_SHIFT) {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        words[index] |= 1 << (state >> 58);
        index += (words[index].count_ones() == 4) as usize;
    }
    words
};

/// Stores offsets into `pattern_bytes`, which the caller owns and only appends to.
#[derive(Default)]
pub(crate) struct GramTable<const N: usize> {
    /// The length is a power of two.
    filter: Vec<u64>,
    /// The index of each bucket's first entry.
    heads: Vec<u32>,
    entries: Vec<Entry>,
    linked_count: usize,
}

struct Entry {
    offset: u32,
    next: u32,
}

impl<const N: usize> GramTable<N> {
    /// A text is sampled every `N` bytes, so any substring of this length contains a whole sample.
    pub(crate) const MIN_MATCH_LEN: usize = 2 * N - 1;

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn get_heap_size(&self) -> usize {
        size_of_val(&self.filter[..]) + size_of_val(&self.heads[..]) + size_of_val(&self.entries[..])
    }

    /// Lookups find the gram at `offset` after the next [`Self::build_hash_chains`].
    pub(crate) fn push(&mut self, offset: usize) {
        let offset = u32::try_from(offset).expect("`pattern_bytes` is under 4 GiB");
        self.entries.push(Entry { offset, next: END_OF_CHAIN });
    }

    pub(crate) fn build_hash_chains(&mut self, pattern_bytes: &[u8]) {
        if self.entries.len() > self.filter.len() * MAX_ENTRIES_PER_WORD {
            let word_count =
                self.entries.len().div_ceil(MAX_ENTRIES_PER_WORD).next_power_of_two().max(MIN_FILTER_WORDS);
            (self.filter, self.heads) =
                (vec![0; word_count], vec![END_OF_CHAIN; word_count * BUCKETS_PER_WORD]);
            self.linked_count = 0;
        }
        for index in self.linked_count..self.entries.len() {
            let gram =
                pattern_bytes[self.entries[index].offset as usize..].first_chunk().expect("a whole gram");
            let hash = hash_gram::<N>(gram);
            let [word, bucket] = [self.filter.len(), self.heads.len()].map(|len| hash as usize & (len - 1));
            self.filter[word] |= FILTER_BITS[(hash >> FILTER_BITS_SHIFT) as usize];
            self.entries[index].next = std::mem::replace(&mut self.heads[bucket], index as u32);
        }
        self.linked_count = self.entries.len();
    }

    /// Calls `on_hit(text_offset, buffer_offset)` for each indexed gram at a multiple of `N` in `text`.
    pub(crate) fn find_candidate_matches(
        &self,
        pattern_bytes: &[u8],
        text: &[u8],
        mut on_hit: impl FnMut(usize, usize),
    ) {
        let (grams, mut index) = (text.as_chunks::<N>().0, 0);
        while let Some(skipped) = self.find_candidate(&grams[index..]) {
            index += skipped;
            let mut next = self.heads[hash_gram(&grams[index]) as usize & (self.heads.len() - 1)];
            while let Some(entry) = self.entries.get(next as usize) {
                let offset = entry.offset as usize;
                if pattern_bytes[offset..offset + N].eq_ignore_ascii_case(&grams[index]) {
                    on_hit(index * N, offset);
                }
                next = entry.next;
            }
            index += 1;
        }
    }

    /// Returns the index of the first gram that passes the filter. This loop bounds the scan's throughput.
    #[inline(never)]
    fn find_candidate(&self, grams: &[[u8; N]]) -> Option<usize> {
        let (filter, mask) = (&self.filter[..], self.filter.len().checked_sub(1)?);
        grams.iter().position(|gram| {
            let hash = hash_gram(gram);
            let bits = FILTER_BITS[(hash >> FILTER_BITS_SHIFT) as usize];
            filter[hash as usize & mask] & bits == bits
        })
    }
}

#[inline]
fn hash_gram<const N: usize>(gram: &[u8; N]) -> u64 {
    let mut word = [0; 8];
    word[..N].copy_from_slice(gram);
    let product = u128::from(u64::from_le_bytes(word) | 0x2020_2020_2020_2020) * 0x9e37_79b9_7f4a_7c15;
    (product >> 64) as u64 ^ product as u64
}
