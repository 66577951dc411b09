//! When to measure a limit again.

use std::time::{Duration, Instant};

/// About the fastest that a program fills memory or the page cache.
const BYTES_PER_SECOND: f64 = 4e9;
const LONGEST_INTERVAL: Duration = Duration::from_secs(1);

/// The earliest time at which a program could have used up `room_bytes`.
pub fn time_to_fill(room_bytes: u64, shortest: Duration) -> Instant {
    Instant::now() + Duration::from_secs_f64(room_bytes as f64 / BYTES_PER_SECOND).clamp(shortest, LONGEST_INTERVAL)
}
