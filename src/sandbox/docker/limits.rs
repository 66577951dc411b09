//! Enforces a container's disk limit, and notices when the kernel has enforced its memory limit.
//!
//! Few storage drivers have quotas, so disk use is measured. Measuring walks every file, so it is done only once the
//! engine's disk has lost enough free space for this container to be over its limit. What its compose
//! services write counts as its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use bollard::query_parameters::InspectContainerOptions;
use parking_lot::Mutex;
use tracing::debug;

use super::compose::ComposeProject;
use super::helper::Helper;
use super::helper::protocol::{DiskGrowth, FreeSpace, HelperRequest};
use super::processes::{ContainerProcess, ProcessTag, ProcessTracker};
use crate::sandbox::{Exceeded, ResourceLimits, Spec};

const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The interval between measurements when there is no helper, and the engine must take them.
const SLOW_INTERVAL: Duration = Duration::from_secs(3);
/// What a container that is over its limit may still add, so that it can clean up.
const SLACK_BYTES: u64 = 1 << 20;
/// Once the limit is passed, services may add this part of it before they are stopped. A database writes even to delete.
const SERVICES_SLACK_DIVISOR: u64 = 4;
/// Shell text that shows the kernel's count of the processes that it killed, under either version of cgroups.
pub const SHOW_MEMORY_EVENTS: &str = "show /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control";

pub struct LimitMonitor {
    api: bollard::Docker,
    container: String,
    helper: Option<Arc<Helper>>,
    processes: Arc<ProcessTracker>,
    project: Option<Arc<ComposeProject>>,
    pub declared: ResourceLimits,
    is_benchmark: bool,
    memory_mb: u64,
    /// `None` until the container is ready. Held to keep a check from running.
    pub meter: tokio::sync::Mutex<Option<DiskMeter>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    running: Option<ProcessTag>,
    /// No process is left that could write.
    is_idle: bool,
    memory_kills: u64,
    unreported: Option<Exceeded>,
}

pub struct DiskMeter {
    limit_mb: u64,
    since: SystemTime,
    /// The container's size according to the engine, when counting began.
    baseline: u64,
    free_bytes: u64,
    /// The free space lost since `used` was measured, which is the most that the container can have added.
    lost_bytes: u64,
    used: u64,
    /// The part of `used` that is the compose services'.
    used_by_services: u64,
    /// What that may come to. It is set while the sandbox is over its limit.
    services_threshold: Option<u64>,
    open_files: HashMap<u64, u64>,
    next_measure: Instant,
}

impl DiskMeter {
    fn limit(&self) -> u64 {
        self.limit_mb.saturating_mul(1 << 20)
    }

    fn threshold(&self) -> u64 {
        if self.used > self.limit() { self.used + SLACK_BYTES } else { self.limit() }
    }

    /// After a measurement, whether the services have gone on writing since the limit was passed.
    fn must_stop_services(&mut self) -> bool {
        let threshold =
            self.services_threshold.unwrap_or(self.used_by_services + self.limit() / SERVICES_SLACK_DIVISOR);
        self.services_threshold = (self.used > self.limit()).then_some(threshold);
        self.services_threshold.is_some_and(|threshold| self.used_by_services > threshold)
    }

    /// Records a measurement. If it is over the threshold, gives the processes that write to the files that grew most.
    fn record(&mut self, usage: DiskGrowth) -> Option<Vec<u32>> {
        let is_over = usage.bytes > self.threshold();
        let growth = usage.bytes.saturating_sub(self.used);
        let mut writers = Vec::new();
        for (inode, file) in &usage.open_files {
            let own_growth = file.bytes.saturating_sub(self.open_files.get(inode).copied().unwrap_or(0));
            writers.extend(file.writers.iter().filter(|_| own_growth >= growth / 4));
        }
        self.open_files = usage.open_files.iter().map(|(inode, file)| (*inode, file.bytes)).collect();
        self.used = usage.bytes;
        self.lost_bytes = 0;
        is_over.then_some(writers)
    }
}

/// The size of the files that a container has changed, with holes counted as data.
pub async fn size_by_engine(api: &bollard::Docker, container: &str) -> Result<u64> {
    let inspected = api.inspect_container(container, Some(InspectContainerOptions { size: true })).await?;
    Ok(inspected.size_rw.unwrap_or(0).try_into().unwrap_or(0))
}

impl LimitMonitor {
    pub fn new(
        api: &bollard::Docker,
        container: &str,
        helper: Option<Arc<Helper>>,
        processes: Arc<ProcessTracker>,
        spec: &Spec,
        memory_mb: u64,
    ) -> Self {
        let api = api.clone();
        let container = container.to_owned();
        let state = Mutex::new(State { is_idle: true, ..State::default() });
        Self {
            api,
            container,
            helper,
            processes,
            project: None,
            declared: spec.limits,
            is_benchmark: spec.is_benchmark,
            memory_mb,
            meter: None.into(),
            state,
        }
    }

    pub fn with_project(self, project: Option<Arc<ComposeProject>>) -> Self {
        Self { project, ..self }
    }

    async fn disk(&self) -> Option<FreeSpace> {
        self.helper.as_ref()?.ask(&HelperRequest::FreeSpace).await.ok()
    }

    /// Starts counting disk use. Files that are already in the container do not count.
    pub async fn start_counting(&self) -> Result<()> {
        let disk = self.disk().await;
        let baseline = if disk.is_some() { 0 } else { size_by_engine(&self.api, &self.container).await? };
        let FreeSpace { free_bytes, now } = disk.unwrap_or(FreeSpace { free_bytes: u64::MAX, now: SystemTime::now() });
        *self.meter.lock().await = Some(DiskMeter {
            limit_mb: self.declared.storage_mb_or_default(free_bytes >> 20, self.is_benchmark),
            since: now,
            baseline,
            free_bytes,
            lost_bytes: 0,
            used: 0,
            used_by_services: 0,
            services_threshold: None,
            open_files: HashMap::new(),
            next_measure: Instant::now(),
        });
        Ok(())
    }

    /// Resumes the checks. If the limit is passed and no writer is found, `command` is killed.
    pub fn begin(&self, command: Option<ProcessTag>) {
        let mut state = self.state.lock();
        state.running = command;
        state.is_idle = false;
    }

    /// After a command, gives the limit that was passed since the last one. `memory_events` is the kernel's count.
    pub async fn finish(&self, memory_events: &str) -> Result<Option<Exceeded>> {
        self.check(self.helper.is_some()).await?;
        let kills = memory_events.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
        let mut state = self.state.lock();
        state.running = None;
        let kills = kills.unwrap_or(state.memory_kills);
        let is_new_kill = kills > std::mem::replace(&mut state.memory_kills, kills);
        Ok(state.unreported.take().or(is_new_kill.then_some(Exceeded::Memory { limit_mb: self.memory_mb })))
    }

    pub fn mark_idle(&self) {
        self.state.lock().is_idle = self.project.is_none();
    }

    pub async fn watch(self: Arc<Self>) {
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            let is_idle = self.state.lock().is_idle;
            if !is_idle && let Err(error) = self.check(false).await {
                debug!(container = self.container, "cannot measure the disk, and will try again: {error:#}");
                // The container may have stopped, which its next command reports.
                tokio::time::sleep(SLOW_INTERVAL).await;
            }
        }
    }

    async fn check(&self, is_urgent: bool) -> Result<()> {
        let mut meter = self.meter.lock().await;
        let Some(meter) = meter.as_mut() else { return Ok(()) };
        let disk = self.disk().await;
        if let Some(FreeSpace { free_bytes, .. }) = disk {
            meter.lost_bytes += meter.free_bytes.saturating_sub(free_bytes);
            meter.free_bytes = free_bytes;
            if meter.used + meter.lost_bytes <= meter.threshold() {
                return Ok(());
            }
        }
        if !is_urgent && Instant::now() < meter.next_measure {
            return Ok(());
        }
        let started = Instant::now();
        let usage = self.measure(meter).await?;
        let pause = if disk.is_some() { started.elapsed() } else { SLOW_INTERVAL + 2 * started.elapsed() };
        meter.next_measure = Instant::now() + pause;
        let writers = meter.record(usage);
        let exceeded = Exceeded::Storage { limit_mb: meter.limit_mb };
        if let Some(project) = self.project.as_ref().filter(|_| meter.must_stop_services()) {
            project.stop_for(exceeded).await?;
        }
        let Some(writers) = writers else { return Ok(()) };
        debug!(container = self.container, used_mb = meter.used >> 20, meter.limit_mb, "the disk limit was passed");
        self.state.lock().unreported = Some(exceeded);
        self.end_writers(&writers).await?;
        // Measure again, so that what they wrote before they died is not blamed on another process.
        let usage = self.measure(meter).await?;
        meter.record(usage);
        Ok(())
    }

    async fn measure(&self, meter: &mut DiskMeter) -> Result<DiskGrowth> {
        if let Some(project) = &self.project {
            meter.used_by_services = project.disk_growth(meter.since).await;
        }
        let own = self.measure_container(meter).await?;
        Ok(DiskGrowth { bytes: own.bytes + meter.used_by_services, ..own })
    }

    async fn measure_container(&self, meter: &DiskMeter) -> Result<DiskGrowth> {
        if let Some(helper) = &self.helper
            && let Ok(usage) = helper.ask(&HelperRequest::DiskGrowth { since: meter.since, volumes: Vec::new() }).await
        {
            return Ok(usage);
        }
        let bytes = size_by_engine(&self.api, &self.container).await?.saturating_sub(meter.baseline);
        Ok(DiskGrowth { bytes, ..DiskGrowth::default() })
    }

    /// Kills the writers. A command is killed with all that it started; of an agent or the entry point, only the writer
    /// is.
    async fn end_writers(&self, pids: &[u32]) -> Result<()> {
        let processes = self.processes.list().await?;
        let writers: Vec<_> = processes.iter().filter(|process| pids.contains(&process.pid)).collect();
        let running = self.state.lock().running;
        let should_kill = |process: &ContainerProcess| match running {
            _ if !writers.is_empty() => {
                let shares_command = writers.iter().any(|writer| writer.tag == process.tag) && process.tag.is_command();
                shares_command || (pids.contains(&process.pid) && process.tag != ProcessTag::HARNESS)
            }
            Some(command) => process.tag == command,
            None => process.tag.is_command() || (process.tag.is_work() && process.depth > 1),
        };
        self.processes.end(should_kill).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::super::helper::protocol::OpenFile;
    use super::*;

    #[test]
    fn only_growth_past_the_limit_counts_and_is_laid_on_the_file_that_grew() {
        let mut meter = DiskMeter {
            limit_mb: 10,
            since: SystemTime::UNIX_EPOCH,
            baseline: 0,
            free_bytes: 0,
            lost_bytes: 0,
            used: 0,
            used_by_services: 0,
            services_threshold: None,
            open_files: HashMap::new(),
            next_measure: Instant::now(),
        };
        let mut record = |megabytes: [u64; 2]| {
            let file = |pid: u32| (pid.into(), OpenFile { bytes: megabytes[pid as usize] << 20, writers: vec![pid] });
            meter.record(DiskGrowth { bytes: megabytes.iter().sum::<u64>() << 20, open_files: [0, 1].map(file).into() })
        };
        assert_eq!(record([9, 0]), None);
        assert_eq!(record([9, 4]), Some(vec![1]));
        assert_eq!(record([9, 4]), None);
        assert_eq!(record([0, 4]), None);
        assert_eq!(record([7, 4]), Some(vec![0]));
    }
}
