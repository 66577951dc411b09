//! Time in which this process ran. A scheduler that suspends a job stops its sandboxes too, and no clock.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const TICK: Duration = Duration::from_secs(1);
/// No load keeps a sleeping thread waiting this long.
const MIN_FROZEN_GAP: Duration = Duration::from_secs(5);

/// The last sign of life, and the sum of the gaps before it.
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
