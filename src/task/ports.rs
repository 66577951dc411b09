//! Sandboxes on this machine's own network share its ports, so a test could reach the server of another run.

use std::fs::File;

use anyhow::Result;

use super::{Step, TaskEnvironment};
use crate::protocol::setting::Network;
use crate::util::disk;

const LOCAL_ADDRESSES: [&str; 4] = ["localhost", "127.0.0.1", "0.0.0.0", "[::1]"];
const MAX_FILE_BYTES: u64 = 1 << 20;

impl TaskEnvironment {
    /// True with `--network host`, and with no sandbox.
    pub fn shares_ports(&self) -> bool {
        self.launcher.isolation(&self.spec).network == Network::Host
    }
}

impl Step {
    /// Whether its tests name a local address, and its sandboxes share the ports there.
    pub fn may_reach_other_runs(&self, task_env: &TaskEnvironment) -> Result<bool> {
        let tests = self.grader.tests();
        for path in tests.files().filter(|_| task_env.shares_ports()) {
            let text = tests.text(path, MAX_FILE_BYTES)?.unwrap_or_default();
            if LOCAL_ADDRESSES.iter().any(|address| text.contains(address)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Waits until no other grading of this user's, in any process, holds the ports.
pub async fn reserve() -> Result<File> {
    let path = std::env::temp_dir().join(format!("looparena-ports-{}.lock", rustix::process::getuid().as_raw()));
    disk::lock(path).await
}
