//! Buffers the tail of a request body in an unnamed temporary file, encrypted under a key that exists only in memory.

use std::io;

use bytes::Bytes;
use futures_util::Stream;
use sealpoint_crypto::SymmetricKey;
use sealpoint_types::{Refusal, RefusalCode};
use tokio::{
    fs::File,
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufReader, BufWriter},
    sync::{Semaphore, SemaphorePermit},
};

/// The limit for all spool files of the process together.
pub(crate) const MAX_SPOOLED_BYTES: u64 = 8 << 30;
/// Space is reserved in blocks, because a semaphore counts in `u32`.
const BLOCK_BYTES: u64 = 64 << 10;
/// The plaintext size of each encrypted record but the last.
const RECORD_BYTES: usize = 256 << 10;

static FREE_BLOCKS: Semaphore = Semaphore::const_new((MAX_SPOOLED_BYTES / BLOCK_BYTES) as usize);

/// The file is a sequence of records: a `u32` length, and a ciphertext whose nonce is the record's index.
pub(crate) struct Spool {
    file: BufWriter<File>,
    key: SymmetricKey,
    unwritten: Vec<u8>,
    record_count: u64,
    length: u64,
    reservation: SemaphorePermit<'static>,
}

impl Spool {
    /// Reserves `expected_bytes` at once, so that concurrent uploads do not each fail when partly buffered.
    pub(crate) fn create(expected_bytes: u64) -> Result<Self, Refusal> {
        let reservation = reserve_blocks(expected_bytes.div_ceil(BLOCK_BYTES))?;
        let file = BufWriter::new(File::from_std(tempfile::tempfile().map_err(build_file_refusal)?));
        Ok(Self {
            file,
            key: SymmetricKey::generate(),
            unwritten: Vec::new(),
            record_count: 0,
            length: 0,
            reservation,
        })
    }

    pub(crate) async fn append(&mut self, chunk: &[u8]) -> Result<(), Refusal> {
        self.length += chunk.len() as u64;
        let missing_blocks =
            self.length.div_ceil(BLOCK_BYTES).saturating_sub(self.reservation.num_permits() as u64);
        self.reservation.merge(reserve_blocks(missing_blocks)?);
        self.unwritten.extend_from_slice(chunk);
        if self.unwritten.len() >= RECORD_BYTES {
            self.write_record().await.map_err(build_file_refusal)?;
        }
        Ok(())
    }

    /// Returns the appended bytes. The file and its reservation are released when the stream ends or is dropped.
    pub(crate) async fn into_stream(
        mut self,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + Send + 'static, Refusal> {
        let rewind = async {
            if !self.unwritten.is_empty() {
                self.write_record().await?;
            }
            self.file.flush().await?;
            self.file.rewind().await
        };
        rewind.await.map_err(build_file_refusal)?;
        let Self { file, key, record_count, reservation, .. } = self;
        let state = (BufReader::new(file.into_inner()), key, 0, reservation);
        Ok(futures_util::stream::try_unfold(state, move |(mut file, key, index, reservation)| async move {
            if index == record_count {
                return Ok(None);
            }
            let mut ciphertext = vec![0; file.read_u32().await? as usize];
            file.read_exact(&mut ciphertext).await?;
            let plaintext =
                key.open(index, &ciphertext).map_err(|_| io::Error::other("the spool file was modified"))?;
            Ok(Some((Bytes::from_owner(plaintext), (file, key, index + 1, reservation))))
        }))
    }

    async fn write_record(&mut self) -> io::Result<()> {
        let ciphertext = self.key.seal(self.record_count, &self.unwritten);
        self.record_count += 1;
        self.unwritten.clear();
        self.file.write_u32(ciphertext.len() as u32).await?;
        self.file.write_all(&ciphertext).await
    }
}

fn reserve_blocks(block_count: u64) -> Result<SemaphorePermit<'static>, Refusal> {
    u32::try_from(block_count).ok().and_then(|count| FREE_BLOCKS.try_acquire_many(count).ok()).ok_or_else(
        || {
            let cause = format!(
                "The total size limit of buffered request bodies ({} GiB) is reached",
                MAX_SPOOLED_BYTES >> 30
            );
            Refusal::new(RefusalCode::Busy, cause)
        },
    )
}

fn build_file_refusal(error: io::Error) -> Refusal {
    Refusal::new(
        RefusalCode::TooLarge,
        format!("Cannot buffer the request body in a temporary file: {error}"),
    )
}
