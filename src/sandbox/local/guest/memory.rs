//! The limit on what a sandbox's processes hold in memory. Cached files and reserved address space do not count.

use std::time::{Duration, Instant};

use rustix::process::{Pid, getpid};

use super::processes::{self, Subtree, number_after};
use super::schedule::time_to_fill;
use crate::sandbox::{Exceeded, ResourceLimits};

const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);

pub struct MemoryLimit {
    limit_mb: u64,
    pub next_check: Instant,
}

impl MemoryLimit {
    /// `None` on the host, where each measurement would read all of the machine's processes.
    pub fn new(limits: ResourceLimits, is_benchmark: bool) -> Option<Self> {
        let machine = getpid().is_init().then(|| std::fs::read_to_string("/proc/meminfo").ok())??;
        let limit_mb = limits.memory_mb_or_default(number_after("MemTotal:", &machine)? >> 10, is_benchmark);
        Some(Self { limit_mb, next_check: Instant::now() })
    }

    pub fn exceeded(&self) -> Exceeded {
        Exceeded::Memory { limit_mb: self.limit_mb }
    }

    fn limit(&self) -> u64 {
        self.limit_mb.saturating_mul(1 << 20)
    }

    pub fn schedule(&mut self, used: u64) {
        self.next_check = time_to_fill(self.limit().saturating_sub(used), SHORTEST_INTERVAL);
    }

    /// If the sandbox is over its limit, gives the process tree that uses the most memory.
    pub fn check(&mut self) -> Option<Subtree> {
        let started = Instant::now();
        let subtrees = processes::subtrees();
        let measure = |bytes_of: fn(Pid) -> u64| -> Vec<u64> {
            subtrees.iter().map(|subtree| subtree.members.iter().copied().map(bytes_of).sum()).collect()
        };
        let mut used = measure(resident_bytes);
        if used.iter().sum::<u64>() > self.limit() {
            used = measure(proportional_bytes);
        }
        let total = used.iter().sum();
        self.schedule(total);
        // Measuring is to take no more than a tenth of a core.
        self.next_check = self.next_check.max(started + started.elapsed() * 10);
        let largest = subtrees.into_iter().zip(used).max_by_key(|(_, bytes)| *bytes);
        largest.filter(|_| total > self.limit()).map(|(subtree, _)| subtree)
    }
}

/// Quick to read, but it counts the pages that forked processes share once for each.
fn resident_bytes(pid: Pid) -> u64 {
    sum_of(pid, "status", ["RssAnon:", "RssShmem:", "VmSwap:"]).unwrap_or(0)
}

fn proportional_bytes(pid: Pid) -> u64 {
    sum_of(pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]).unwrap_or_else(|| resident_bytes(pid))
}

fn sum_of(pid: Pid, file: &str, labels: [&str; 3]) -> Option<u64> {
    let text = processes::read(pid, file)?;
    labels.into_iter().map(|label| Some(number_after(label, &text)? << 10)).sum()
}
