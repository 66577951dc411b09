//! Notes that are written into a container just before a commit, so that the image carries them.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::daemon::Daemon;
use super::sandbox_dir::SandboxDir;
use super::transfer;
use crate::net::Forward;
use crate::util::disk;
use crate::workspace::{Bundle, Owner};

pub const FOLDER: &str = "/.looparena";
const CHANGES: &str = "changes";
const HOSTS: &str = "hosts";
pub const HOSTS_FILE: &str = "/etc/hosts";
const FORWARD_MARK: &str = "\t# --allow-host";

/// An image that version 0.1.0 saved has neither note.
#[derive(Default)]
pub struct ImageNotes {
    /// Each path that differs from the task's own image.
    pub changes: Option<BTreeSet<PathBuf>>,
    /// The engine mounts a new `/etc/hosts` at each start, and saves none.
    pub hosts: Option<Vec<u8>>,
}

fn decode(bytes: &[u8]) -> Option<BTreeSet<PathBuf>> {
    serde_json::from_slice(&zstd::decode_all(bytes).ok()?).ok()
}

fn encode(changes: &BTreeSet<PathBuf>) -> Result<Vec<u8>> {
    let names: Vec<_> = changes.iter().map(|path| path.to_string_lossy()).collect();
    Ok(zstd::encode_all(serde_json::to_vec(&names)?.as_slice(), 1)?)
}

impl ImageNotes {
    pub fn of_task_image() -> Self {
        Self { changes: Some(BTreeSet::new()), hosts: None }
    }

    /// Reads the notes from a container that has never run, since a process in it could alter them.
    pub async fn read(api: &bollard::Docker, container: &str) -> Result<Self> {
        let mut files: HashMap<_, _> = transfer::small_files(api, container, FOLDER).await?;
        Ok(Self { changes: files.get(CHANGES).and_then(|bytes| decode(bytes)), hosts: files.remove(HOSTS) })
    }

    /// Stores the list of changes in the sandbox's folder, where nothing in the container can alter it.
    pub fn keep_changes(&self, dir: &SandboxDir) -> Result<()> {
        let path = dir.inherited_changes();
        match &self.changes {
            Some(changes) => disk::write_atomically(&path, &encode(changes)?),
            None => Ok(disk::remove(&path)?),
        }
    }
}

impl Daemon {
    pub(super) async fn hosts_of(&self, container: &str) -> Result<Option<Vec<u8>>> {
        Ok(transfer::small_files(&self.api, container, HOSTS_FILE).await?.remove(HOSTS))
    }

    /// Nothing may run in the container from now until it is committed.
    pub(super) async fn write_notes(&self, container: &str, dir: &SandboxDir, hosts: Option<Vec<u8>>) -> Result<()> {
        let mut files = Bundle::default();
        if let Some(mut changes) = fs::read(dir.inherited_changes()).ok().and_then(|bytes| decode(&bytes)) {
            let own = self.api.container_changes(container).await?.unwrap_or_default();
            changes.extend(own.into_iter().map(|change| PathBuf::from(change.path)));
            changes.retain(|path| !is_ours(path));
            files.add_bytes(CHANGES, encode(&changes)?, false);
        }
        if let Some(hosts) = hosts {
            files.add_bytes(HOSTS, hosts, false);
        }
        transfer::upload(&self.api, container, "/", move |tar| {
            let folder = Path::new(FOLDER).strip_prefix("/")?;
            tar.empty_folder(folder, 0o700, Owner::ROOT)?;
            files.append_to(tar, folder, Owner::ROOT)
        })
        .await
    }
}

pub fn is_ours(path: &Path) -> bool {
    path.starts_with("/dev") || path.to_string_lossy().starts_with(FOLDER)
}

/// The new `/etc/hosts`: the saved lines, or else the engine's, and lines for this container's name and each forwarded
/// host.
pub fn merged_hosts(saved: Option<&str>, given: &str, host_name: &str, forwards: &[Forward]) -> String {
    let is_generated = |line: &str| {
        let name = line.split_once('\t').unwrap_or_default().1;
        line.ends_with(FORWARD_MARK) || (name.len() == 12 && name.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let names_this_one = |line: &&str| line.split_whitespace().skip(1).any(|name| name == host_name);
    let mut lines: Vec<_> = saved.unwrap_or(given).lines().filter(|line| !is_generated(line)).collect();
    let loopback = format!("127.0.1.1\t{host_name}");
    if !lines.iter().any(names_this_one) {
        lines.push(given.lines().find(names_this_one).unwrap_or(&loopback));
    }
    let forwarded = |forward: &Forward| Some(format!("{}\t{}{FORWARD_MARK}\n", forward.address.ip(), forward.name()?));
    lines.join("\n") + "\n" + &String::from_iter(forwards.iter().filter_map(forwarded).collect::<BTreeSet<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_hosts_keep_the_workers_lines_and_lose_the_old_containers_name() {
        let saved = "127.0.0.1\tlocalhost\n127.0.1.1\t0123456789ab\n127.0.0.1 shop.test";
        let merged = |given| merged_hosts(Some(saved), given, "ba9876543210", &[]);
        let kept = "127.0.0.1\tlocalhost\n127.0.0.1 shop.test\n";
        assert_eq!(merged("::1\tlocalhost\n"), format!("{kept}127.0.1.1\tba9876543210\n"));
        assert_eq!(merged("172.17.0.2\tba9876543210\n"), format!("{kept}172.17.0.2\tba9876543210\n"));
    }
}
