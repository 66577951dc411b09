//! Hosts as a task, the user and a client name them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde_with::{DeserializeFromStr, SerializeDisplay};

const MAX_NAME_BYTES: usize = 253;
const MAX_LABEL_BYTES: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    /// In lower case, with no dot at its end.
    Name(String),
    /// Never an IPv4-mapped one.
    Address(IpAddr),
}

/// Where a client wants to connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

/// An entry of a task's allow-list, in Harbor's syntax. It opens every port.
#[derive(Clone, Debug, PartialEq, Eq, DeserializeFromStr)]
pub enum HostPattern {
    Name(String),
    /// `*.NAME`: the names under it at any depth, and not that name itself.
    Subdomains(String),
    Range(IpNet),
}

/// `HOST[:PORT]`, which the user opens with `--allow-host`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct OpenHost {
    pub(super) host: Host,
    /// `None` opens every port.
    pub(super) port: Option<u16>,
}

fn normalised(text: &str) -> String {
    text.trim().trim_end_matches('.').to_ascii_lowercase()
}

fn check_name(name: &str) -> Result<(), &'static str> {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    let is_label = |label: &str| (1..=MAX_LABEL_BYTES).contains(&label.len()) && label.trim_matches('-') == label;
    match name {
        "" => Err("it is empty"),
        _ if name.len() > MAX_NAME_BYTES => Err("it is longer than a host name can be"),
        _ if !name.chars().all(is_allowed) => Err("a host name has only ASCII letters, digits, hyphens and dots"),
        _ if !name.split('.').all(is_label) => {
            Err("each part of a host name has 1 to 63 characters, and no hyphen at either end")
        }
        _ => Ok(()),
    }
}

pub(super) fn is_under(name: &str, parent: &str) -> bool {
    name.strip_suffix(parent).is_some_and(|start| start.ends_with('.'))
}

impl Host {
    /// Whether it means the loopback with no lookup.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || is_under(name, "localhost"),
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = normalised(text);
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        match bracketed.unwrap_or(&text).parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => check_name(&text).map(|()| Self::Name(text)),
        }
    }
}

impl HostPattern {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Range(address.to_canonical().into()));
        }
        if let Ok(range) = text.parse::<IpNet>() {
            return if range == range.trunc() {
                Ok(Self::Range(range))
            } else {
                Err("the range has host bits set; write its first address, as in 10.0.0.0/8")
            };
        }
        let parent = text.strip_prefix("*.");
        let name = parent.unwrap_or(text);
        match name {
            _ if name.contains("://") => Err("give the host alone, and not a URL"),
            _ if name.contains('/') => Err("it is no CIDR range, and a host has no path"),
            _ if name.contains(['[', '%']) => Err("write an IPv6 address with no brackets and no zone"),
            _ if name.contains(':') => Err("leave out the port, since an entry opens every port"),
            _ if name.contains('*') => Err("a wildcard is `*.` at the start of a host name"),
            _ if name.contains('_') => Err("a host name has no underscore"),
            _ if parent.is_some() && name.parse::<IpAddr>().is_ok() => Err("an address takes no wildcard"),
            _ if parent.is_some() => check_name(name).map(|()| Self::Subdomains(name.into())),
            _ => check_name(name).map(|()| Self::Name(name.into())),
        }
    }

    pub(super) fn covers(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Name(own), Host::Name(name)) => own == name,
            (Self::Subdomains(parent), Host::Name(name)) => is_under(name, parent),
            (Self::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        }
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(&normalised(text)).map_err(|cause| format!("{text:?} cannot be an allowed host: {cause}"))
    }
}

impl OpenHost {
    /// Docker's name for the machine that runs it, on every port.
    pub fn docker_host() -> Self {
        Self { host: Host::Name("host.docker.internal".into()), port: None }
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains(['/', '*']) {
            return Err("give one HOST or HOST:PORT, and not a URL, a range or a wildcard");
        }
        let has_no_port = text.parse::<Ipv6Addr>().is_ok() || text.ends_with(']');
        let (host, port) = match text.rsplit_once(':').filter(|_| !has_no_port) {
            Some((host, port)) => {
                let port = port.parse().ok().filter(|port| *port != 0);
                (host, Some(port.ok_or("its port must be a number from 1 to 65535")?))
            }
            None => (text, None),
        };
        match host.parse::<Host>()? {
            Host::Address(address) if address.is_unspecified() => Err("name the address that a client connects to"),
            host if host.is_loopback() && port.is_none() => {
                Err("a sandbox has a loopback of its own, so name the port to forward, as in localhost:5432")
            }
            host => Ok(Self { host, port }),
        }
    }

    /// Its port, if it is one of this machine's loopback.
    pub fn local_port(&self) -> Option<u16> {
        self.port.filter(|_| self.host.is_loopback())
    }

    pub(super) fn opens(&self, host: &Host, port: u16) -> bool {
        self.host == *host && self.port.is_none_or(|own| own == port)
    }
}

impl FromStr for OpenHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text.trim()).map_err(|cause| format!("{text:?} cannot be opened: {cause}"))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for OpenHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.host.fmt(f)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_entry_covers_what_harbor_says() {
        for (entry, host, is_covered) in [
            (" Files.Example.ORG. ", "files.example.org", true),
            ("example.org", "EXAMPLE.org.", true),
            ("example.org", "a.example.org", false),
            ("*.example.org", "a.b.example.org", true),
            ("*.example.org", "example.org", false),
            ("*.example.org", "badexample.org", false),
            ("203.0.113.7", "[::ffff:203.0.113.7]", true),
            ("203.0.113.0/24", "203.0.113.200", true),
            ("203.0.113.0/24", "203.0.114.1", false),
            ("2001:DB8::/32", "[2001:db8::1]", true),
        ] {
            let pattern: HostPattern = entry.parse().unwrap();
            assert_eq!(pattern.covers(&host.parse().unwrap()), is_covered, "{entry} and {host}");
        }
    }

    #[test]
    fn a_bad_list_entry_is_refused_with_its_cause() {
        for (entry, cause) in [
            (" ", "empty"),
            ("https://example.org", "URL"),
            ("example.org/simple", "path"),
            ("example.org:443", "port"),
            ("a_b.example.org", "underscore"),
            ("*", "wildcard"),
            ("a.*.org", "wildcard"),
            ("*.203.0.113.7", "wildcard"),
            ("[2001:db8::1]", "brackets"),
            ("fe80::1%eth0", "zone"),
            ("203.0.113.7/24", "host bits"),
            ("a..org", "each part"),
            ("-a.org", "each part"),
            ("bücher.example", "ASCII"),
        ] {
            let error = entry.parse::<HostPattern>().unwrap_err();
            assert!(error.contains(cause) && error.contains(entry), "{error}");
        }
    }

    #[test]
    fn an_open_host_reads_back_as_it_is_written() {
        for (given, written) in [
            ("DB.Example.org.:5432", "db.example.org:5432"),
            ("example.org", "example.org"),
            ("2001:db8::1", "[2001:db8::1]"),
            ("[::1]:80", "[::1]:80"),
            ("[::ffff:127.0.0.1]:80", "127.0.0.1:80"),
        ] {
            let host: OpenHost = given.parse().unwrap();
            assert_eq!(host.to_string(), written);
            assert_eq!(written.parse(), Ok(host));
        }
        for (given, cause) in [
            ("localhost", "name the port"),
            ("a.org:0", "1 to 65535"),
            ("a.org:http", "1 to 65535"),
            ("http://a.org", "URL"),
            ("0.0.0.0:80", "a client connects to"),
            (":80", "empty"),
        ] {
            assert!(given.parse::<OpenHost>().unwrap_err().contains(cause), "{given}");
        }
    }
}
