//! Sandboxes on this machine's own network share its ports, so a test could reach the server of another run.

use std::fs::File;

use anyhow::Result;

use crate::util::disk;
use crate::workspace::Bundle;

const LOCAL_ADDRESSES: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"];
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Whether any of the tests names an address of this machine.
pub fn names_local_address(tests: &Bundle) -> Result<bool> {
    for path in tests.files() {
        let text = tests.text(path, MAX_FILE_BYTES)?.unwrap_or_default();
        if LOCAL_ADDRESSES.iter().any(|address| text.contains(address)) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Waits until no other grading of this user's, in any process, holds the ports.
pub async fn reserve() -> Result<File> {
    let path = std::env::temp_dir().join(format!("looparena-ports-{}.lock", rustix::process::getuid().as_raw()));
    disk::lock(path).await
}
