//! Finds the data of a sparse file, and writes it without its holes as a tar stream does.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

use super::files::allocated;
use crate::sandbox::docker::helper::protocol::HelperError;

const MIN_HOLE_BYTES: u64 = 64 << 10;
const BLOCK_BYTES: usize = 4096;
const STRIDE_BYTES: u64 = 1 << 20;
const TAR_BLOCK_BYTES: usize = 512;
const FUSE_MAGIC: u64 = 0x6573_5546;
const SEARCH_TIMEOUT: Duration = Duration::from_secs(20);

/// Where a file's data lies, in order.
pub struct Extents(Vec<Range<u64>>);

impl Extents {
    /// `None` for a file with no holes worth keeping.
    pub fn of(file: &File, metadata: &Metadata, path: &Path) -> Result<Option<Self>, HelperError> {
        if !may_have_holes(metadata) {
            return Ok(None);
        }
        let mut extents = Self::from_seek(file, metadata.len())?;
        let is_fuse = rustix::fs::fstatfs(file).is_ok_and(|system| u64::try_from(system.f_type) == Ok(FUSE_MAGIC));
        if extents.data_bytes() == metadata.len() && is_fuse {
            extents = Self::by_search(file, metadata)?.ok_or_else(|| HelperError::UnmappedHoles(path.into()))?;
        }
        Ok((extents.data_bytes() < metadata.len()).then_some(extents))
    }

    fn from_seek(file: &File, size: u64) -> io::Result<Self> {
        let mut extents = Vec::new();
        let mut end = 0;
        while end < size {
            let start = match seek(file, SeekFrom::Data(end)) {
                Err(Errno::NXIO) => break,
                start => start?.min(size),
            };
            end = seek(file, SeekFrom::Hole(start)).unwrap_or(size).min(size);
            extents.push(start..end);
        }
        Ok(Self(extents))
    }

    /// fuse-overlayfs reports no holes. Data mostly lies at one end, so this reads inwards from both, until what it has
    /// found accounts for the file's blocks and zeros follow. `None` if that takes too long.
    fn by_search(file: &File, metadata: &Metadata) -> io::Result<Option<Self>> {
        let deadline = Instant::now() + SEARCH_TIMEOUT;
        let mut strides = 0..metadata.len().div_ceil(STRIDE_BYTES);
        let mut blocks = Vec::new();
        let mut buffer = vec![0; STRIDE_BYTES as usize];
        while !strides.is_empty() {
            let found_before = blocks.len();
            for start in [strides.next(), strides.next_back()].into_iter().flatten().map(|index| index * STRIDE_BYTES) {
                let bytes = &mut buffer[..STRIDE_BYTES.min(metadata.len() - start) as usize];
                file.read_exact_at(bytes, start)?;
                let placed = (start..).step_by(BLOCK_BYTES).zip(bytes.chunks(BLOCK_BYTES));
                let data = placed.filter(|(_, block)| **block != [0; BLOCK_BYTES][..block.len()]);
                blocks.extend(data.map(|(at, block)| at..at + block.len() as u64));
            }
            if blocks.len() == found_before && (blocks.len() * BLOCK_BYTES) as u64 == allocated(metadata) {
                break;
            }
            if Instant::now() > deadline {
                return Ok(None);
            }
        }
        blocks.sort_by_key(|block| block.start);
        let joined = blocks.chunk_by(|left, right| left.end == right.start);
        Ok(Some(Self(joined.filter_map(|run| Some(run.first()?.start..run.last()?.end)).collect())))
    }

    fn data_bytes(&self) -> u64 {
        self.0.iter().map(|extent| extent.end - extent.start).sum()
    }

    /// As in version 1.0 of GNU's sparse format: a count, then each offset and length, a number a line.
    fn map(&self) -> Vec<u8> {
        let lines: String = self.0.iter().map(|each| format!("{}\n{}\n", each.start, each.end - each.start)).collect();
        let mut map = format!("{}\n{lines}", self.0.len()).into_bytes();
        map.resize(map.len().next_multiple_of(TAR_BLOCK_BYTES), 0);
        map
    }

    pub fn compact_bytes(&self) -> u64 {
        self.map().len() as u64 + self.data_bytes()
    }

    /// Writes the map of extents, and then their data.
    pub fn write_compact(&self, mut file: &File, to: &mut impl Write) -> io::Result<()> {
        to.write_all(&self.map())?;
        for extent in &self.0 {
            file.seek(io::SeekFrom::Start(extent.start))?;
            copy_exactly(file, extent.end - extent.start, to)?;
        }
        Ok(())
    }
}

pub fn may_have_holes(metadata: &Metadata) -> bool {
    metadata.is_file() && metadata.len().saturating_sub(allocated(metadata)) >= MIN_HOLE_BYTES
}

/// Copies exactly `bytes`, padding with zeros if a service has just shortened the file.
pub fn copy_exactly(from: impl Read, bytes: u64, to: &mut impl Write) -> io::Result<()> {
    io::copy(&mut from.chain(io::repeat(0)).take(bytes), to).map(drop)
}

/// Fills `file` from what [`Extents::write_compact`] wrote.
pub fn fill(mut file: &File, size: u64, compact: File) -> io::Result<()> {
    let mut compact = io::BufReader::new(compact);
    let mut next_number = || {
        let mut line = String::new();
        compact.by_ref().take(32).read_line(&mut line)?;
        line.trim_end().parse::<u64>().map_err(io::Error::other)
    };
    let count = next_number()?;
    let extents = (0..count).map(|_| Ok((next_number()?, next_number()?))).collect::<io::Result<Vec<_>>>()?;
    let data_start = compact.stream_position()?.next_multiple_of(TAR_BLOCK_BYTES as u64);
    compact.seek(io::SeekFrom::Start(data_start))?;
    file.set_len(0)?;
    file.set_len(size)?;
    let mut block = Vec::new();
    for (start, length) in extents {
        let mut data = compact.by_ref().take(length);
        let mut at = start;
        while data.by_ref().take(BLOCK_BYTES as u64).read_to_end(&mut block)? > 0 {
            if block != [0; BLOCK_BYTES][..block.len()] {
                file.write_all_at(&block, at)?;
            }
            at += block.len() as u64;
            block.clear();
        }
    }
    file.flush()
}
