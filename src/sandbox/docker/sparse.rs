//! Uploads an archive so that its sparse files keep their holes, which the engine would write out as zeros.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use tar::EntryType;

use super::helper::protocol::HelperRequest;
use super::{DockerSandbox, transfer};
use crate::workspace::Tar;

const SPARSE_PREFIX: &[u8] = b"GNU.sparse.";

impl DockerSandbox {
    /// The engine is given each sparse file as a plain one that holds its map and its data, and the helper expands it.
    pub(super) async fn upload_with_holes(
        &self,
        folder: &str,
        fill: impl FnOnce(&mut Tar) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let Some(helper) = &self.helper else {
            return transfer::upload(&self.daemon.api, &self.id, folder, fill).await;
        };
        let (reader, writer) = io::pipe()?;
        let filled = tokio::task::spawn_blocking(move || transfer::write_tar(BufWriter::new(writer), fill));
        let rewrite = move |output| without_sparse_records(io::BufReader::new(reader), output);
        let sparse = transfer::upload_raw(&self.daemon.api, &self.id, folder, rewrite).await?;
        filled.await??;
        let files: Vec<_> =
            sparse.into_iter().map(|(name, size)| (Path::new(folder).join(name).into(), size)).collect();
        if files.is_empty() { Ok(()) } else { helper.ask(&HelperRequest::Expand { files }).await }
    }
}

/// Copies the archive, and gives the name and the full size of each sparse file in it.
fn without_sparse_records(mut input: impl Read, output: impl Write) -> Result<Vec<(OsString, u64)>> {
    let mut sparse = Vec::new();
    let mut builder = tar::Builder::new(output);
    for member in tar::Archive::new(&mut input).entries()?.raw(true) {
        let mut member = member?;
        let header = member.header().clone();
        if header.entry_type() != EntryType::XHeader {
            builder.append(&header, member)?;
            continue;
        }
        let mut bytes = Vec::new();
        member.read_to_end(&mut bytes)?;
        let mut records = split_records(&bytes).context("an extended header is damaged")?;
        let value = |key: &[u8]| records.iter().find(|record| record.0.strip_prefix(SPARSE_PREFIX) == Some(key));
        if let (Some(&(_, name)), Some(&(_, size))) = (value(b"name"), value(b"realsize")) {
            sparse.push((OsStr::from_bytes(name).to_owned(), str::from_utf8(size)?.parse()?));
            records.retain(|(key, _)| !key.starts_with(SPARSE_PREFIX));
            records.push((b"path", name));
        }
        builder.append_pax_extensions(
            records.iter().filter_map(|&(key, value)| Some((str::from_utf8(key).ok()?, value))),
        )?;
    }
    io::copy(&mut input, &mut io::sink())?;
    builder.into_inner()?.flush()?;
    Ok(sparse)
}

/// Each is "LENGTH KEY=VALUE\n". The `tar` crate splits them at line feeds, which a value may hold.
fn split_records(mut bytes: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        let digits = bytes.iter().position(|&byte| byte == b' ')?;
        let length = str::from_utf8(&bytes[..digits]).ok()?.parse::<usize>().ok()?;
        let record = bytes.get(digits + 1..length.checked_sub(1)?)?;
        let key_length = record.iter().position(|&byte| byte == b'=')?;
        records.push((&record[..key_length], &record[key_length + 1..]));
        bytes = bytes.get(length..)?;
    }
    Some(records)
}
