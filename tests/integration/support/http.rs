//! Servers that a test starts on loopback, and just enough HTTP to ask them.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;

use super::Lab;

/// It is killed on drop.
pub struct Served {
    process: Child,
    pub port: u16,
    /// What every path begins with: the viewer's token.
    pub root: String,
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Served {
    /// The port is the number after `marker` in what the process prints.
    pub fn by(process: Child, marker: &str) -> Self {
        Self::if_started(process, marker).expect("it did not start")
    }

    pub fn if_started(mut process: Child, marker: &str) -> Option<Self> {
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let rest = lines.find_map(|line| Some(line.split_once(marker)?.1.to_owned()))?;
        let rest = rest.trim_end_matches(['/', '.']);
        let (port, root) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        Some(Self { port: port.parse().unwrap(), root: root.to_owned(), process })
    }

    pub fn viewer(lab: &Lab, dir: &str) -> Self {
        Self::by(lab.spawn(&format!("view {dir} --port 0")), "http://127.0.0.1:")
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{}{path}", self.port, self.root)
    }

    /// `request` is the method and the path, as they are to be sent.
    pub fn ask(&self, request: &str, headers: &str, body: &str) -> Answer {
        let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", self.port)).unwrap());
        write!(stream.get_mut(), "{request} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        let head: Vec<_> = (&mut stream)
            .lines()
            .map(|line| line.unwrap().to_lowercase())
            .take_while(|line| !line.is_empty())
            .collect();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length:")?.trim().parse().ok());
        let mut body = String::new();
        stream.take(length.unwrap_or(0)).read_to_string(&mut body).unwrap();
        Answer { status: head[0].split(' ').nth(1).unwrap().parse().unwrap(), head: head.join("\n"), body }
    }

    pub fn get(&self, path: &str) -> Answer {
        self.ask(&format!("GET {}{path}", self.root), &format!("host: 127.0.0.1:{}", self.port), "")
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
