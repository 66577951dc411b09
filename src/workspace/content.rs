//! A file's bytes in the store.

use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::limits::{Excess, MAX_BYTES, TooLarge};
use super::store::{Hash, PackWriter, Store};

/// Files are stored in pieces, so that a large one need not fit in memory, nor be stored again
/// whole when it grows.
const CHUNK_BYTES: u64 = 1 << 20;
/// A file with more than this in holes is never read into memory.
const MAX_LOADED_HOLE_BYTES: u64 = 64 << 20;

static ZEROS_HASH: LazyLock<Hash> = LazyLock::new(|| *blake3::hash(&vec![0; CHUNK_BYTES as usize]).as_bytes());

/// A file's chunks. The same bytes always give the same chunks, wherever the file system kept holes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Content {
    pub size: u64,
    chunks: Vec<Chunk>,
    /// Whether its zeros are to be restored as holes.
    pub is_sparse: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Chunk {
    Data(Hash),
    /// This many whole chunks, which are not stored.
    Zeros(u64),
}

pub(super) fn is_zero(bytes: &[u8]) -> bool {
    const BLOCK: [u8; 4096] = [0; 4096];
    bytes.chunks(BLOCK.len()).all(|block| block == &BLOCK[..block.len()])
}

impl Content {
    /// Converts from format 1, which stored chunks of zeros like any others.
    pub fn of_hashes(size: u64, hashes: Vec<Hash>) -> Self {
        let mut content = Self { size, ..Self::default() };
        for hash in hashes {
            content.push(if size >= CHUNK_BYTES && hash == *ZEROS_HASH { Chunk::Zeros(1) } else { Chunk::Data(hash) });
        }
        content
    }

    fn push(&mut self, chunk: Chunk) {
        match (self.chunks.last_mut(), chunk) {
            (Some(Chunk::Zeros(count)), Chunk::Zeros(more)) => *count += more,
            _ => self.chunks.push(chunk),
        }
    }

    pub fn has_bytes_of(&self, other: &Self) -> bool {
        self.chunks == other.chunks
    }

    pub fn hash_into(&self, hasher: &mut blake3::Hasher) {
        for chunk in &self.chunks {
            match chunk {
                Chunk::Data(hash) => hasher.update(hash),
                Chunk::Zeros(count) => hasher.update(&count.to_le_bytes()),
            };
        }
    }

    /// Where each stored chunk lies in the file. All else is zeros.
    pub fn stored_chunks(&self) -> impl Iterator<Item = (Range<u64>, &Hash)> {
        let mut end: u64 = 0;
        self.chunks.iter().filter_map(move |chunk| {
            let start = end;
            let (count, hash) = match chunk {
                Chunk::Data(hash) => (1, Some(hash)),
                Chunk::Zeros(count) => (*count, None),
            };
            end = start.saturating_add(count.saturating_mul(CHUNK_BYTES)).min(self.size);
            hash.map(|hash| (start..end, hash))
        })
    }

    pub fn stored_bytes(&self) -> u64 {
        self.stored_chunks().map(|(range, _)| range.end - range.start).sum()
    }

    pub fn can_be_loaded(&self) -> bool {
        !self.is_sparse || self.size - self.stored_bytes() <= MAX_LOADED_HOLE_BYTES
    }

    pub fn load(&self, store: &Store) -> Result<Vec<u8>> {
        ensure!(self.can_be_loaded(), "a sparse file of {} MiB is too large to read", self.size >> 20);
        let mut bytes = Vec::new();
        self.reader(store).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Reads the whole file, a chunk at a time.
    pub fn reader<'a>(&'a self, store: &'a Store) -> impl Read + 'a {
        Reader::new(store, self.chunks.iter())
    }

    /// Reads the stored chunks alone.
    pub fn data_reader<'a>(&'a self, store: &'a Store) -> impl Read + 'a {
        Reader::new(store, self.chunks.iter().filter(|chunk| matches!(chunk, Chunk::Data(_))))
    }
}

/// Stores one file.
pub(super) struct ContentWriter<'a, 'store> {
    pack: &'a mut PackWriter<'store>,
    path: &'a Path,
    expected_size: u64,
    /// Its size counts the buffer too.
    content: Content,
    buffer: Vec<u8>,
    stored_bytes: u64,
}

impl<'a, 'store> ContentWriter<'a, 'store> {
    pub fn new(pack: &'a mut PackWriter<'store>, path: &'a Path, expected_size: u64) -> Self {
        let buffer = Vec::with_capacity(expected_size.min(CHUNK_BYTES) as usize);
        Self { pack, path, expected_size, content: Content::default(), buffer, stored_bytes: 0 }
    }

    /// Takes the next run of data, with zeros before it. False if the reader ends early, as the file then does.
    pub fn add(&mut self, extent: Range<u64>, reader: impl Read) -> Result<bool> {
        let bounds = [self.content.size, extent.start, extent.end, self.expected_size];
        ensure!(bounds.is_sorted(), "the extents of {} are out of order", self.path.display());
        self.add_zeros_up_to(extent.start)?;
        self.add_data(reader.take(extent.end - extent.start))?;
        let is_whole = self.content.size == extent.end;
        if !is_whole {
            self.expected_size = self.content.size;
        }
        Ok(is_whole)
    }

    /// Fills the file with zeros up to its expected size.
    pub fn finish(mut self) -> Result<Content> {
        self.add_zeros_up_to(self.expected_size)?;
        self.flush()?;
        Ok(self.content)
    }

    fn room(&self) -> u64 {
        CHUNK_BYTES - self.buffer.len() as u64
    }

    fn add_data(&mut self, mut reader: impl Read) -> Result<()> {
        loop {
            self.content.size += reader.by_ref().take(self.room()).read_to_end(&mut self.buffer)? as u64;
            if self.room() > 0 {
                return Ok(());
            }
            self.flush()?;
        }
    }

    fn add_zeros_up_to(&mut self, offset: u64) -> Result<()> {
        while self.content.size < offset {
            let missing = offset - self.content.size;
            if self.buffer.is_empty() && missing >= CHUNK_BYTES {
                self.content.push(Chunk::Zeros(missing / CHUNK_BYTES));
                self.content.size += missing - missing % CHUNK_BYTES;
            } else {
                self.add_data(io::repeat(0).take(missing.min(self.room())))?;
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.room() == 0 && is_zero(&self.buffer) {
            self.content.push(Chunk::Zeros(1));
        } else if !self.buffer.is_empty() {
            self.stored_bytes += self.buffer.len() as u64;
            // The size that was counted beforehand may be out of date, or unknown.
            ensure!(self.stored_bytes <= MAX_BYTES, TooLarge { excess: Excess::Bytes, path: self.path.into() });
            self.content.push(Chunk::Data(self.pack.put(&self.buffer)?));
        }
        self.buffer.clear();
        Ok(())
    }
}

struct Reader<'a, I> {
    store: &'a Store,
    rest: I,
    current: Box<dyn Read>,
}

impl<'a, I> Reader<'a, I> {
    fn new(store: &'a Store, rest: I) -> Self {
        Self { store, rest, current: Box::new(io::empty()) }
    }
}

impl<'a, I: Iterator<Item = &'a Chunk>> Read for Reader<'a, I> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.current.read(buffer)?;
            if length > 0 || buffer.is_empty() {
                return Ok(length);
            }
            self.current = match self.rest.next() {
                Some(Chunk::Data(hash)) => Box::new(io::Cursor::new(self.store.get(hash).map_err(io::Error::other)?)),
                Some(Chunk::Zeros(count)) => Box::new(io::repeat(0).take(count.saturating_mul(CHUNK_BYTES))),
                None => return Ok(0),
            };
        }
    }
}
