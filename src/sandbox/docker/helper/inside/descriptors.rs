//! What the container's processes have open.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;

use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

use crate::sandbox::docker::helper::protocol::SocketHolders;

pub struct Descriptor {
    pub pid: u32,
    pub metadata: Metadata,
    pub is_writable: bool,
    target: PathBuf,
}

impl Descriptor {
    pub fn is_deleted(&self) -> bool {
        self.target.to_string_lossy().ends_with(" (deleted)")
    }

    pub fn is_in_memory(&self) -> bool {
        self.target.starts_with("/dev") || self.target.to_string_lossy().starts_with("/memfd:")
    }
}

fn of_process(pid: u32) -> impl Iterator<Item = Descriptor> {
    fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().filter_map(move |entry| {
        let is_writable = entry.metadata().ok()?.mode() & 0o200 != 0;
        let target = fs::read_link(entry.path()).ok()?;
        Some(Descriptor { pid, metadata: fs::metadata(entry.path()).ok()?, is_writable, target })
    })
}

/// Root in a container cannot look into another user's processes, so a thread becomes each user in turn. A process
/// that has changed its user without starting a new program is closed to everyone.
pub fn all() -> Vec<Descriptor> {
    let mut by_owner: HashMap<_, Vec<u32>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let (Ok(pid), Ok(metadata)) = (entry.file_name().to_string_lossy().parse(), entry.metadata()) {
            by_owner.entry((metadata.uid(), metadata.gid())).or_default().push(pid);
        }
    }
    let read_as = |((user, group), pids): ((u32, u32), Vec<u32>)| {
        let read = move || {
            let user = Uid::from_raw(user);
            let group = Gid::from_raw(group);
            set_thread_res_gid(group, group, group).and_then(|()| set_thread_res_uid(user, user, user)).ok()?;
            Some(pids.into_iter().flat_map(of_process).collect::<Vec<_>>())
        };
        std::thread::Builder::new().spawn(read).ok()?.join().ok()?
    };
    by_owner.into_iter().filter_map(read_as).flatten().collect()
}

pub fn socket_holders() -> SocketHolders {
    let mut holders = SocketHolders::new();
    for socket in all().into_iter().filter(|open| open.metadata.file_type().is_socket()) {
        holders.entry(socket.metadata.ino()).or_default().push(socket.pid);
    }
    holders
}

pub fn has_connection(port: u16) -> bool {
    let holders = socket_holders();
    let suffix = format!(":{port:04X}");
    let is_ours = |row: &str| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let [_, address, _, _, _, _, _, _, _, inode, ..] = fields[..] else { return false };
        address.ends_with(&suffix) && inode.parse().is_ok_and(|inode| holders.contains_key(&inode))
    };
    ["/proc/net/tcp", "/proc/net/tcp6"].iter().flat_map(fs::read_to_string).any(|table| table.lines().any(is_ours))
}
