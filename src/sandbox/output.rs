//! A command's exit status and output, in bounded memory.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::Exceeded;
use crate::protocol::services::Services;
use crate::util::text::{tail_line, with_gap};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    /// The exit code, which is 128 plus the signal's number if a signal ended the command.
    Code(i32),
    TimedOut,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub exit: Exit,
    /// Standard output and standard error, as they came.
    pub text: String,
    /// The limit for which the command was killed, or for which a service was killed since the previous command.
    pub exceeded: Option<Exceeded>,
    /// What is running now that the command is over.
    pub services: Services,
}

impl Output {
    pub fn is_success(&self) -> bool {
        self.exit == Exit::Code(0)
    }

    /// The exit status and the end of the output, on one line.
    pub fn summary(&self) -> String {
        let ending = match self.exit {
            Exit::Code(code) => format!("exit {code}"),
            Exit::TimedOut => "timed out".to_owned(),
        };
        match tail_line(&self.text, 600) {
            text if text.is_empty() => ending,
            text => format!("{ending}: {text}"),
        }
    }

    /// Turns a failed command into an error that names `what`.
    pub fn ensure_success(self, what: &str) -> anyhow::Result<Self> {
        anyhow::ensure!(self.is_success(), "{what} failed ({})", self.summary());
        Ok(self)
    }
}

/// Collects output up to a capacity. Past that, it keeps the start (a quarter) and the end (three quarters).
pub(super) struct OutputBuffer {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    capacity: usize,
    omitted: u64,
}

impl OutputBuffer {
    pub fn new(capacity: usize) -> Self {
        Self { head: Vec::new(), tail: VecDeque::new(), capacity, omitted: 0 }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        let (first, rest) = bytes.split_at(bytes.len().min(self.capacity / 4 - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        let excess = (self.head.len() + self.tail.len()).saturating_sub(self.capacity);
        self.tail.drain(..excess);
        self.omitted += excess as u64;
    }

    pub fn text(&self) -> String {
        let (older, newer) = self.tail.as_slices();
        let lossy = |parts: &[&[u8]]| String::from_utf8_lossy(&parts.concat()).into_owned();
        match self.omitted {
            0 => lossy(&[&self.head, older, newer]),
            omitted => with_gap(&lossy(&[&self.head]), omitted, &lossy(&[older, newer])),
        }
    }
}
