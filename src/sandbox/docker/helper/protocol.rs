//! What the harness asks of the helper in a container, and what it answers.

use std::collections::HashMap;
use std::ffi::OsString;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

pub const HELPER_ARGUMENT: &str = "__docker-helper";
pub const MAX_MESSAGE_BYTES: u32 = 256 << 20;

/// The argument after [`HELPER_ARGUMENT`].
#[derive(Clone, Copy, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum HelperMode {
    /// Answers each [`HelperRequest`].
    Serve,
    /// Writes the folder that follows as a tar stream, or a [`HelperError`] on standard error.
    Archive,
    /// Listens on the addresses that follow, and passes the connections on.
    Relay,
}

#[derive(Serialize, Deserialize)]
pub enum HelperRequest {
    FreeSpace,
    /// The disk use of the files that changed since this time, in the container and in the volumes at these paths.
    DiskGrowth {
        since: SystemTime,
        volumes: Vec<String>,
    },
    /// The processes that hold each socket, by its inode.
    SocketHolders,
    /// Whether a process here has made a TCP connection from this port.
    HasConnection {
        port: u16,
    },
    Remove {
        paths: Vec<OsString>,
    },
    /// Records what a commit would lose of the files that changed since this time, and empties those with holes.
    Stash {
        since: SystemTime,
        ends_processes: bool,
    },
    /// Undoes `Stash`, in this container or in one made from the commit, except for these paths.
    Unstash {
        except: Vec<OsString>,
    },
    /// Turns files that hold a map of extents and their data into sparse files of these sizes.
    Expand {
        files: Vec<(OsString, u64)>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct FreeSpace {
    pub free_bytes: u64,
    /// The time on the engine's machine.
    pub now: SystemTime,
}

#[derive(Default, Serialize, Deserialize)]
pub struct DiskGrowth {
    /// Holes do not count. A file that is deleted but still open does.
    pub bytes: u64,
    /// The files that are open for writing, by inode.
    pub open_files: HashMap<u64, OpenFile>,
}

#[derive(Serialize, Deserialize)]
pub struct OpenFile {
    pub bytes: u64,
    pub writers: Vec<u32>,
}

pub type SocketHolders = HashMap<u64, Vec<u32>>;

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum HelperError {
    #[error("a path is longer than Docker can save")]
    LongPath(OsString),
    #[error("a sparse file is too large to search for its data, on a file system that does not say where that is")]
    UnmappedHoles(OsString),
    #[error("{0}")]
    Other(String),
}

impl From<std::io::Error> for HelperError {
    fn from(error: std::io::Error) -> Self {
        Self::Other(error.to_string())
    }
}
