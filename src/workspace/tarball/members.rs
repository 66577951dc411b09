//! Splits a tar stream into members. The `tar` crate's own reader loses each extended record that holds a line feed,
//! as a name or an attribute may, and fills in every hole.

use std::ffi::OsString;
use std::io::{self, BufRead, Read, Take};
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tar::{EntryType, GnuExtSparseHeader, GnuSparseHeader, Header};

use super::pax::{self, BLOCK_BYTES, PaxRecords};
use crate::workspace::content::is_zero;

const MAX_RECORDS_BYTES: u64 = 4 << 20;

pub struct TarMember {
    pub header: Header,
    pub records: PaxRecords,
    /// Relative, and with no `.` or `..`.
    pub path: PathBuf,
    pub link_target: Vec<u8>,
    /// The file's size, with its holes.
    pub size: u64,
    /// Where in the file its data goes, if the archive says that it is sparse.
    pub extents: Option<Vec<Range<u64>>>,
}

pub struct TarReader<R> {
    /// What is left of the current member's data.
    pub data: Take<R>,
    padding: u64,
}

pub fn plain_path(bytes: Vec<u8>) -> PathBuf {
    let path = OsString::from_vec(bytes);
    Path::new(&path).components().filter(|part| matches!(part, Component::Normal(_))).collect()
}

impl<R: BufRead> TarReader<R> {
    pub fn new(archive: R) -> Self {
        Self { data: archive.take(0), padding: 0 }
    }

    pub fn next_member(&mut self) -> Result<Option<TarMember>> {
        let mut records = PaxRecords::new();
        loop {
            let Some(header) = self.next_header()? else { return Ok(None) };
            let key = match header.entry_type() {
                EntryType::GNULongName => Some("path"),
                EntryType::GNULongLink => Some("linkpath"),
                EntryType::XHeader | EntryType::XGlobalHeader => None,
                _ => return self.member(header, records).map(Some),
            };
            let size = header.entry_size()?;
            ensure!(size <= MAX_RECORDS_BYTES, "an extended header of the archive is too long");
            self.begin_data(size);
            let mut bytes = Vec::new();
            self.data.read_to_end(&mut bytes)?;
            match key {
                Some(key) => drop(records.insert(key.into(), bytes.strip_suffix(b"\0").unwrap_or(&bytes).to_vec())),
                None => records.extend(pax::parse(&bytes).context("an extended header of the archive is damaged")?),
            }
        }
    }

    fn begin_data(&mut self, size: u64) {
        self.data.set_limit(size);
        self.padding = size.wrapping_neg() % BLOCK_BYTES;
    }

    fn next_header(&mut self) -> Result<Option<Header>> {
        self.data.set_limit(self.data.limit().saturating_add(std::mem::take(&mut self.padding)));
        io::copy(&mut self.data, &mut io::sink())?;
        let mut header = Header::new_old();
        self.data.get_mut().read_exact(header.as_mut_bytes()).context("the archive is cut short")?;
        if is_zero(header.as_bytes()) {
            return Ok(None);
        }
        let mut checked = header.clone();
        checked.set_cksum();
        ensure!(checked.cksum()? == header.cksum()?, "a header of the archive is damaged");
        Ok(Some(header))
    }

    fn member(&mut self, header: Header, mut records: PaxRecords) -> Result<TarMember> {
        let name = records.remove(pax::SPARSE_NAME).or_else(|| records.remove("path"));
        let path = plain_path(name.unwrap_or_else(|| header.path_bytes().into_owned()));
        let link_target = records.remove("linkpath").or_else(|| Some(header.link_name_bytes()?.into_owned()));
        let number = |key| records.get(key).and_then(|digits| pax::number(digits));
        let data_size = number("size").map_or_else(|| header.entry_size(), Ok)?;
        self.begin_data(data_size);
        let (size, extents) = match (number(pax::SPARSE_SIZE), header.as_gnu()) {
            (Some(size), _) => (size, Some(pax::read_sparse_map(&mut self.data)?)),
            (None, Some(gnu)) if header.entry_type().is_gnu_sparse() => {
                (gnu.real_size()?, Some(self.read_old_sparse_map(gnu)?))
            }
            _ => (data_size, None),
        };
        Ok(TarMember { header, records, path, link_target: link_target.unwrap_or_default(), size, extents })
    }

    /// Reads GNU's old sparse map, which begins in the header and goes on in blocks before the data.
    fn read_old_sparse_map(&mut self, header: &tar::GnuHeader) -> Result<Vec<Range<u64>>> {
        let mut extents = Vec::new();
        let mut add = |parts: &[GnuSparseHeader]| {
            for part in parts.iter().filter(|part| !part.is_empty()) {
                extents.push(part.offset()?..part.offset()?.saturating_add(part.length()?));
            }
            io::Result::Ok(())
        };
        add(&header.sparse)?;
        let mut is_extended = header.is_extended();
        while is_extended {
            let mut block = GnuExtSparseHeader::new();
            self.data.get_mut().read_exact(block.as_mut_bytes())?;
            add(block.sparse())?;
            is_extended = block.is_extended();
        }
        Ok(extents)
    }
}
