//! The records that extend a tar header: exact times, extended attributes and holes.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::util::handle::Time;
use crate::workspace::content::Content;
use crate::workspace::node::Attributes;
use crate::workspace::xattrs::{self, Xattrs};

pub const BLOCK_BYTES: u64 = 512;
pub const SPARSE_NAME: &str = "GNU.sparse.name";
pub const SPARSE_SIZE: &str = "GNU.sparse.realsize";
const XATTR_PREFIX: &str = "SCHILY.xattr.";
const NANOSECONDS: i128 = 1_000_000_000;

pub type PaxRecords = BTreeMap<String, Vec<u8>>;

/// Each is "LENGTH KEY=VALUE\n", where the length counts all of it and the value may hold anything.
pub fn parse(mut bytes: &[u8]) -> Option<PaxRecords> {
    let mut records = PaxRecords::new();
    while !bytes.is_empty() {
        let space = bytes.iter().position(|byte| *byte == b' ')?;
        let (record, rest) = bytes.split_at_checked(number(&bytes[..space])?.try_into().ok()?)?;
        let pair = record.get(space + 1..)?.strip_suffix(b"\n")?;
        let equals = pair.iter().position(|byte| *byte == b'=')?;
        records.insert(String::from_utf8_lossy(&pair[..equals]).into_owned(), pair[equals + 1..].to_vec());
        bytes = rest;
    }
    Some(records)
}

pub fn number(digits: &[u8]) -> Option<u64> {
    str::from_utf8(digits).ok()?.trim_end().parse().ok()
}

/// The records for these attributes. It is empty if a plain header can hold them all.
pub fn of_attributes(attributes: &Attributes) -> PaxRecords {
    let mut records = PaxRecords::new();
    if let Some(time) = attributes.modified.filter(|time| time.seconds < 0 || time.nanoseconds != 0) {
        let total = i128::from(time.seconds) * NANOSECONDS + i128::from(time.nanoseconds);
        let sign = if total < 0 { "-" } else { "" };
        let text = format!("{sign}{}.{:09}", total.abs() / NANOSECONDS, total.abs() % NANOSECONDS);
        records.insert("mtime".into(), text.into_bytes());
    }
    for (name, value) in &attributes.xattrs {
        // A key is UTF-8, and ends at the first equals sign.
        if let Some(name) = str::from_utf8(name).ok().filter(|name| !name.contains('=')) {
            records.insert(format!("{XATTR_PREFIX}{name}"), value.clone());
        }
    }
    records
}

pub fn modified(records: &PaxRecords) -> Option<Time> {
    let text = str::from_utf8(records.get("mtime")?).ok()?;
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let total: i128 = format!("{whole}{fraction:0<9.9}").parse().ok()?;
    let seconds = total.div_euclid(NANOSECONDS).try_into().ok()?;
    Some(Time { seconds, nanoseconds: total.rem_euclid(NANOSECONDS) as u32 })
}

pub fn xattrs(records: &PaxRecords) -> Xattrs {
    let named = records.iter().filter_map(|(key, value)| Some((key.strip_prefix(XATTR_PREFIX)?.as_bytes(), value)));
    named.filter(|(name, _)| xattrs::is_kept(name)).map(|(name, value)| (name.to_vec(), value.clone())).collect()
}

/// In version 1.0 of GNU's sparse format, the only one that Docker's engine takes.
pub fn of_sparse_file(path: &Path, size: u64) -> PaxRecords {
    PaxRecords::from([
        ("GNU.sparse.major".into(), b"1".to_vec()),
        ("GNU.sparse.minor".into(), b"0".to_vec()),
        (SPARSE_NAME.into(), path.as_os_str().as_bytes().to_vec()),
        (SPARSE_SIZE.into(), size.to_string().into_bytes()),
    ])
}

/// What comes before such a file's data: a count, and then each extent's offset and length, a number a line.
pub fn sparse_map(content: &Content) -> Vec<u8> {
    let end = content.size..content.size;
    let mut extents: Vec<Range<u64>> = Vec::new();
    for range in content.stored_chunks().map(|(range, _)| range).chain([end]) {
        match extents.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => extents.push(range),
        }
    }
    let lines: String = extents.iter().map(|range| format!("{}\n{}\n", range.start, range.end - range.start)).collect();
    let mut map = format!("{}\n{lines}", extents.len()).into_bytes();
    map.resize(map.len().next_multiple_of(BLOCK_BYTES as usize), 0);
    map
}

pub fn read_sparse_map(data: &mut impl BufRead) -> Result<Vec<Range<u64>>> {
    const MAX_LINE_BYTES: u64 = 21;
    let mut consumed = 0;
    let mut next_number = || {
        let mut line = Vec::new();
        consumed += data.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        number(&line).context("the map of a sparse file is damaged")
    };
    let mut extents = Vec::new();
    for _ in 0..next_number()? {
        let start = next_number()?;
        extents.push(start..start.saturating_add(next_number()?));
    }
    data.read_exact(&mut vec![0; (consumed.next_multiple_of(BLOCK_BYTES) - consumed) as usize])?;
    Ok(extents)
}
