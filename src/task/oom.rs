//! Counts the processes that the kernel has killed for want of memory in this process's control group, such as a Slurm
//! job's. A task's own limit is enforced apart from this, and does not count here.

use std::fs;
use std::path::Path;

/// For each version of control groups: the controller's name in `/proc/self/cgroup`, its mount, and the file that counts.
const COUNTERS: [(&str, &str, &str); 2] =
    [("memory", "/sys/fs/cgroup/memory", "memory.oom_control"), ("", "/sys/fs/cgroup", "memory.events.local")];

#[derive(Debug, thiserror::Error)]
#[error(
    "the kernel killed a process for want of memory while the tests ran; give the job more memory, or resume \
     with -n 1"
)]
pub struct OutOfMemory;

/// `None` where the kernel does not say.
pub fn kills() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    COUNTERS.into_iter().find_map(|(controller, mount, file)| {
        let group = groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == controller).then_some(group)
        })?;
        // A container has its own group at the mount. A group with no memory controller is counted in one above it.
        let folders = Path::new(group).ancestors().map(|folder| Path::new(mount).join(folder));
        let counts = folders.into_iter().find_map(|folder| fs::read_to_string(folder.join(file)).ok())?;
        counts.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
    })
}
