//! Keeps a second writer out of a folder, also where machines share the folder and not their `flock`s.
//!
//! Each holder creates the next numbered file in `.locks`, which only one can do, and none is ever removed. On the
//! holder's own machine, its `flock` tells whether it lives. Other machines go by the time of its file, which it keeps
//! fresh. A silent holder may only be frozen or cut off, so its file is marked as revoked, and its successor waits until
//! it must have seen that. No two clocks are compared in that wait.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Once, Weak};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_NOW};
use serde::{Deserialize, Serialize};

use crate::util::disk;

pub(super) const LOCKS: &str = ".locks";
/// There from when a lock is taken from a silent holder until that holder's files are out of its reach.
const SEIZED: &str = "seized";
/// Added to a holder's file: by itself when it lets go, and by a successor when it is silent.
const FREE: &str = "\nfree\n";
const REVOKED: &str = "\nrevoked\n";

const HEARTBEAT: Duration = Duration::from_secs(4);
/// How long a holder may write without looking at its file again.
const TRUST: Duration = Duration::from_secs(8);
const SILENCE: Duration = Duration::from_secs(60);

/// A child that is being started holds a dead parent's descriptors for a moment.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(25);

static LEASES: Mutex<Vec<Weak<Lease>>> = Mutex::new(Vec::new());

/// Host names are not unique enough, where there is a choice.
static KERNEL: LazyLock<String> = LazyLock::new(|| {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").map_or_else(|_| disk::host_name(), |id| id.trim().to_owned())
});

pub struct Lock(Arc<Lease>);

#[derive(Debug, thiserror::Error)]
#[error("{} is locked: another looparena process is already running it{whereabouts}", .dir.display())]
pub struct Busy {
    dir: PathBuf,
    whereabouts: String,
}

#[derive(Serialize, Deserialize)]
struct Holder {
    format: u32,
    host: String,
    pid: u32,
    /// Tells its file from one of the same name, in a folder that was removed and made again.
    token: String,
    /// The [`realm`] of its `flock`, unless the file system offers none.
    kernel: Option<String>,
}

enum LockState {
    Free,
    Held { whereabouts: String },
    Silent,
}

struct Lease {
    path: PathBuf,
    file: File,
    token: String,
    /// By the clock that goes on while a machine sleeps.
    confirmed: Mutex<SystemTime>,
}

impl Lock {
    pub fn take(dir: &Path) -> Result<Self> {
        let mut whereabouts = String::new();
        for _ in 0..TRIES {
            match Self::try_take(&dir.join(LOCKS)).with_context(|| format!("cannot lock {}", dir.display()))? {
                Ok(lock) => return Ok(lock),
                Err(found) => whereabouts = found,
            }
            std::thread::sleep(PAUSE);
        }
        bail!(Busy { dir: dir.to_owned(), whereabouts })
    }

    fn try_take(locks: &Path) -> Result<Result<Self, String>> {
        fs::create_dir_all(locks)?;
        let mut draft = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(locks)?;
        let kernel = draft.as_file().try_lock().is_ok().then(|| realm(draft.as_file())).transpose()?;
        let token = format!("{:016x}", fastrand::u64(..));
        let holder = Holder { format: 1, host: disk::host_name(), pid: std::process::id(), token, kernel };
        draft.write_all(&serde_json::to_vec(&holder)?)?;
        draft.as_file().sync_data()?;
        // The file server's clock, which also dates the holder's file.
        let (number, tenure) = newest(locks, draft.as_file().metadata()?.modified()?)?;
        match tenure {
            LockState::Free => {}
            LockState::Held { whereabouts } => return Ok(Err(whereabouts)),
            // Before the claim, so that whoever comes after a crash here does all of it again.
            LockState::Silent => {
                File::create(locks.join(SEIZED))?;
                File::options().append(true).open(locks.join(number.to_string()))?.write_all(REVOKED.as_bytes())?;
                std::thread::sleep(TRUST + TRUST / 4);
            }
        }
        let (path, confirmed) = (locks.join((u64::from(number) + 1).to_string()), Mutex::new(SystemTime::now()));
        let file = match draft.persist_noclobber(&path) {
            Err(lost) if lost.error.kind() == ErrorKind::AlreadyExists => return Ok(Err(String::new())),
            won => won?,
        };
        let lease = Arc::new(Lease { path, file, token: holder.token, confirmed });
        keep_fresh(&lease);
        Ok(Ok(Self(lease)))
    }

    pub fn is_held(dir: &Path) -> bool {
        matches!(newest(&dir.join(LOCKS), SystemTime::now()), Ok((_, LockState::Held { .. })))
    }

    /// To be called before each write. It mostly costs one look at the clock.
    pub(super) fn confirm(&self) -> io::Result<()> {
        let is_trusted = self.0.confirmed.lock().elapsed().is_ok_and(|age| age < TRUST);
        if is_trusted { Ok(()) } else { self.0.renew() }
    }

    /// Calls `fence` if an earlier holder may still have files of the folder open.
    pub(super) fn if_seized(&self, fence: impl FnOnce() -> Result<()>) -> Result<()> {
        let marker = self.0.path.with_file_name(SEIZED);
        if marker.exists() {
            fence()?;
            disk::remove(&marker)?;
        }
        Ok(())
    }
}

/// The same for all processes that see each other's `flock`s on this file. Two mounts of one folder may not.
fn realm(file: &File) -> io::Result<String> {
    Ok(format!("{}/{}", *KERNEL, file.metadata()?.dev()))
}

/// The number of the last holder, or 0, and how it stands.
fn newest(locks: &Path, now: SystemTime) -> io::Result<(u32, LockState)> {
    let names = fs::read_dir(locks)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let Some(number) = names.iter().filter_map(|name| name.to_str()?.parse::<u32>().ok()).max() else {
        return Ok((0, LockState::Free));
    };
    let file = File::open(locks.join(number.to_string()))?;
    let text = io::read_to_string(&file)?;
    let tenure = match serde_json::from_str::<Holder>(&text) {
        _ if text.contains(FREE) => LockState::Free,
        _ if text.contains(REVOKED) => LockState::Silent,
        Ok(Holder { kernel: Some(kernel), pid, .. }) if kernel == realm(&file)? => match file.try_lock_shared() {
            Ok(()) => LockState::Free,
            Err(TryLockError::WouldBlock) => LockState::Held { whereabouts: format!(" (pid {pid})") },
            Err(TryLockError::Error(error)) => return Err(error),
        },
        _ if now.duration_since(file.metadata()?.modified()?).is_ok_and(|age| age > SILENCE) => LockState::Silent,
        holder => {
            let who = holder.map_or(String::new(), |Holder { host, pid, .. }| format!(" (pid {pid} on {host})"));
            LockState::Held {
                whereabouts: format!("{who}; if it has died, the lock lapses in {} s", SILENCE.as_secs()),
            }
        }
    };
    Ok((number, tenure))
}

/// On a thread of its own, so that no busy run can make this process look dead.
fn keep_fresh(lease: &Arc<Lease>) {
    static HEART: Once = Once::new();
    LEASES.lock().push(Arc::downgrade(lease));
    HEART.call_once(|| {
        std::thread::spawn(|| {
            loop {
                std::thread::sleep(HEARTBEAT);
                LEASES.lock().retain(|lease| lease.strong_count() > 0);
                let leases = LEASES.lock().clone();
                // An error comes up again in `confirm`, where it stops the writing.
                leases.iter().filter_map(Weak::upgrade).for_each(|lease| drop(lease.renew()));
            }
        });
    });
}

impl Lease {
    fn renew(&self) -> io::Result<()> {
        let asked = SystemTime::now();
        // Opening the file anew makes a network file system ask its server.
        let text = fs::read_to_string(&self.path)?;
        if text.contains(REVOKED) || !text.contains(&self.token) {
            // Even cleaning up would harm the successor's files. Journals outlast a kill, and sandboxes end with us.
            let dir = self.path.ancestors().nth(2).unwrap_or(&self.path).display();
            tracing::error!("another process took over {dir}, so this one stops");
            std::process::exit(1);
        }
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        rustix::fs::utimensat(
            CWD,
            &self.path,
            &Timestamps { last_access: now, last_modification: now },
            AtFlags::empty(),
        )?;
        *self.confirmed.lock() = asked;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.file.write_all(FREE.as_bytes()).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_holder_of_format_1_is_named_until_it_falls_silent() {
        let locks = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/slurm-1").join(LOCKS);
        let touched = locks.join("1").metadata().unwrap().modified().unwrap();
        let held = newest(&locks, touched).unwrap().1;
        assert!(matches!(held, LockState::Held { whereabouts } if whereabouts.contains("pid 4321 on node1")));
        assert!(matches!(newest(&locks, touched + 2 * SILENCE).unwrap(), (1, LockState::Silent)));
    }

    #[test]
    fn of_many_who_take_it_at_once_only_one_has_it() {
        let dir = tempfile::tempdir().unwrap();
        for _ in 0..20 {
            let take = || Lock::try_take(&dir.path().join(LOCKS)).unwrap().ok();
            let locks: Vec<_> = std::thread::scope(|scope| {
                let takers: Vec<_> = (0..8).map(|_| scope.spawn(take)).collect();
                takers.into_iter().filter_map(|taker| taker.join().unwrap()).collect()
            });
            assert!(locks.len() == 1 && Lock::is_held(dir.path()));
            drop(locks);
            while Lock::is_held(dir.path()) {
                std::thread::yield_now();
            }
        }
    }
}
