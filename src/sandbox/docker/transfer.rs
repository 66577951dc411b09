//! Tar streams to and from the engine, which needs no tool in the image and ignores who owns a file.

use std::collections::HashMap;
use std::io::{BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use bollard::errors::Error;
use bollard::query_parameters::{ContainerArchiveInfoOptions, DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::{StreamExt, TryStreamExt};
use tar::{EntryType, Header};
use tokio::io::DuplexStream;
use tokio::task::JoinHandle;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use crate::util::disk;
use crate::workspace::{Owner, SnapshotId, Store, Tar, snapshot_of_tar};

const BUFFER_BYTES: usize = 1 << 18;
const MAX_SMALL_FILE_BYTES: u64 = 64 << 20;
/// How the engine says that a path leads nowhere, where it does not say "not found".
const NO_SUCH_PATH: [&str; 4] = ["not a directory", "too many links", "too many levels", "file name too long"];

pub type Archive = ReaderStream<DuplexStream>;
type Writer = BufWriter<SyncIoBridge<DuplexStream>>;

/// Runs `write` on a blocking thread. Gives its output as a stream, and a handle for its result.
fn stream_raw<T: Send + 'static>(
    write: impl FnOnce(Writer) -> Result<T> + Send + 'static,
) -> (Archive, JoinHandle<Result<T>>) {
    let (reader, writer) = tokio::io::duplex(BUFFER_BYTES);
    let writer = BufWriter::with_capacity(BUFFER_BYTES, SyncIoBridge::new(writer));
    (ReaderStream::with_capacity(reader, BUFFER_BYTES), tokio::task::spawn_blocking(move || write(writer)))
}

pub fn write_tar(writer: impl Write + 'static, fill: impl FnOnce(&mut Tar) -> Result<()>) -> Result<()> {
    let mut tar = Tar::new(writer);
    fill(&mut tar)?;
    Ok(tar.finish()?.flush()?)
}

pub fn stream(fill: impl FnOnce(&mut Tar) -> Result<()> + Send + 'static) -> (Archive, JoinHandle<Result<()>>) {
    stream_raw(|writer| write_tar(writer, fill))
}

/// Unpacks an archive in `folder`. Each entry replaces what has its path, except that two folders merge.
pub async fn upload(
    api: &bollard::Docker,
    container: &str,
    folder: &str,
    fill: impl FnOnce(&mut Tar) -> Result<()> + Send + 'static,
) -> Result<()> {
    upload_raw(api, container, folder, |writer| write_tar(writer, fill)).await
}

pub async fn upload_raw<T: Send + 'static>(
    api: &bollard::Docker,
    container: &str,
    folder: &str,
    write: impl FnOnce(Writer) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (body, written) = stream_raw(write);
    let options = UploadToContainerOptions { path: folder.into(), ..<_>::default() };
    let uploaded = api.upload_to_container(container, Some(options), bollard::body_try_stream(body)).await;
    uploaded.with_context(|| format!("cannot copy files to {folder} in the container"))?;
    written.await?
}

/// Creates a symbolic link to `target` at each path, which must be in `folder`.
pub async fn upload_links(
    api: &bollard::Docker,
    container: &str,
    folder: &str,
    paths: &[PathBuf],
    target: &Path,
) -> Result<()> {
    let mut archive = tar::Builder::new(Vec::new());
    for path in paths {
        let mut header = Header::new_gnu();
        header.set_entry_type(EntryType::Symlink);
        header.set_mode(0o777);
        header.set_size(0);
        archive.append_link(&mut header, path.strip_prefix(folder)?, target)?;
    }
    let archive = archive.into_inner()?;
    upload_raw(api, container, folder, move |mut writer| Ok(writer.write_all(&archive).and(writer.flush())?)).await
}

fn is_absent(error: &Error) -> bool {
    let Error::DockerResponseServerError { status_code, message } = error else { return false };
    let lacks_container = message.starts_with("No such container") && !message.starts_with("No such container:path");
    (*status_code == 404 && !lacks_container) || NO_SUCH_PATH.iter().any(|cause| message.contains(cause))
}

/// An archive of what is at the path, to be read on a blocking thread. A link at its end is not followed.
pub async fn download(api: &bollard::Docker, container: &str, path: &str) -> Result<Option<impl Read + Send + use<>>> {
    let options = DownloadFromContainerOptions { path: path.into() };
    let mut chunks = Box::pin(api.download_from_container(container, Some(options)));
    let first = match chunks.try_next().await {
        Err(error) if is_absent(&error) => return Ok(None),
        first => first.with_context(|| format!("cannot copy {path} from the container"))?,
    };
    let chunks = futures_util::stream::iter(first.map(Ok)).chain(chunks).map_err(std::io::Error::other);
    Ok(Some(BufReader::with_capacity(BUFFER_BYTES, SyncIoBridge::new(StreamReader::new(chunks)))))
}

pub async fn snapshot(
    api: &bollard::Docker,
    container: &str,
    path: &str,
    store: Arc<Store>,
) -> Result<Option<SnapshotId>> {
    let Some(archive) = download(api, container, path).await? else { return Ok(None) };
    let snapshot = disk::blocking(move || snapshot_of_tar(&store, archive)).await;
    snapshot.map(Some).with_context(|| format!("cannot copy {path} from the container"))
}

/// The plain files at or below the path, by their last names. Those over the limit are left out.
pub async fn small_files(api: &bollard::Docker, container: &str, path: &str) -> Result<HashMap<String, Vec<u8>>> {
    let Some(archive) = download(api, container, path).await? else { return Ok(HashMap::new()) };
    disk::blocking(move || {
        let mut files = HashMap::new();
        for member in tar::Archive::new(archive).entries()? {
            let mut member = member?;
            if member.size() > MAX_SMALL_FILE_BYTES {
                break;
            }
            let name = member.path()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let mut bytes = Vec::new();
            member.read_to_end(&mut bytes)?;
            files.extend(member.header().entry_type().is_file().then_some((name, bytes)));
        }
        Ok(files)
    })
    .await
}

pub async fn exists(api: &bollard::Docker, container: &str, path: &str) -> Result<bool> {
    let options = ContainerArchiveInfoOptions { path: path.into() };
    match api.get_container_archive_info(container, Some(options)).await {
        Ok(_) => Ok(true),
        Err(error) if is_absent(&error) => Ok(false),
        // The reply to a HEAD request has no error message, so ask again with a download.
        Err(_) => Ok(download(api, container, path).await?.is_some()),
    }
}

/// A link to a folder counts as one.
pub async fn is_folder(api: &bollard::Docker, container: &str, path: &str) -> Result<bool> {
    exists(api, container, &format!("{path}/.")).await
}

pub async fn owner(api: &bollard::Docker, container: &str, path: &str) -> Result<Option<Owner>> {
    let Some(archive) = download(api, container, path).await? else { return Ok(None) };
    disk::blocking(move || {
        let mut archive = tar::Archive::new(archive);
        let Some(first) = archive.entries()?.next().transpose()? else { return Ok(None) };
        Ok(Some(Owner { user: first.header().uid()?.try_into()?, group: first.header().gid()?.try_into()? }))
    })
    .await
}
