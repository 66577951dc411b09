//! Measures time, without the periods in which this process was suspended, as Slurm may suspend a job.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const TICK: Duration = Duration::from_secs(1);
/// A longer gap between ticks means a suspension, since no load delays a sleeping thread this much.
const MIN_FROZEN_GAP: Duration = Duration::from_secs(5);

/// The time of the last tick, and the total length of the suspensions before it.
static LAST_TICK: LazyLock<Mutex<(Instant, Duration)>> = LazyLock::new(|| {
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(TICK);
            frozen_so_far();
        }
    });
    Mutex::new((Instant::now(), Duration::ZERO))
});

fn frozen_so_far() -> Duration {
    let (last, frozen) = &mut *LAST_TICK.lock();
    let gap = std::mem::replace(last, Instant::now()).elapsed();
    if gap > MIN_FROZEN_GAP {
        *frozen += gap;
    }
    *frozen
}

pub struct Stopwatch {
    started: Instant,
    frozen_before: Duration,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { frozen_before: frozen_so_far(), started: Instant::now() }
    }

    pub fn frozen(&self) -> Duration {
        frozen_so_far() - self.frozen_before
    }

    pub fn millis(&self) -> u64 {
        self.started.elapsed().saturating_sub(self.frozen()).as_millis() as u64
    }
}
