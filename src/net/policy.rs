//! Which destinations a sandbox may reach. It does no I/O.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::hosts::{Destination, Host, HostPattern, OpenHost};

/// Clouds' metadata services that lie outside the link-local ranges: Alibaba, Azure, Oracle, AWS and Google.
const METADATA_ADDRESSES: [IpAddr; 6] = [
    IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)),
    IpAddr::V4(Ipv4Addr::new(168, 63, 129, 16)),
    IpAddr::V4(Ipv4Addr::new(192, 0, 0, 192)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)),
    IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x23)),
    IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)),
];

/// Refused by name, since the user's own proxy may resolve it where this machine does not.
const METADATA_NAME: &str = "metadata.google.internal";

/// Names that are forwarded get the loopback addresses after this one.
const FORWARDED_NAMES: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 0);

#[derive(Clone, Debug)]
pub struct NetworkPolicy {
    /// `None` for a public network.
    listed: Option<Vec<HostPattern>>,
    open_hosts: Vec<OpenHost>,
}

/// A `HOST:PORT` that the user opened, as a client that knows no proxy finds it inside a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forward {
    /// Where to listen inside. It is a loopback address, unless the user gave another address by its number.
    pub address: SocketAddr,
    pub(super) destination: Destination,
}

/// A connection that the proxy did not make.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    /// `HOST:PORT`, as the client asked for it.
    pub destination: String,
    pub reason: RefusalReason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalReason {
    NotListed,
    ThisMachine,
    LinkLocal,
}

impl NetworkPolicy {
    pub fn public(open_hosts: &[OpenHost]) -> Self {
        Self { listed: None, open_hosts: open_hosts.to_vec() }
    }

    /// With an empty list, this is also the policy of a sandbox that has no network.
    pub fn allowlist(listed: &[HostPattern], open_hosts: &[OpenHost]) -> Self {
        Self { listed: Some(listed.to_vec()), open_hosts: open_hosts.to_vec() }
    }

    /// The ports to forward, with each address once.
    pub fn forwards(&self) -> Vec<Forward> {
        let mut forwards: Vec<Forward> = Vec::new();
        for OpenHost { host, port } in &self.open_hosts {
            let Some(port) = *port else { continue };
            let first_mention = self.open_hosts.iter().take_while(|other| other.host != *host).count() as u32;
            let inside = match host {
                Host::Address(address) => *address,
                Host::Name(_) if host.is_loopback() => Ipv4Addr::LOCALHOST.into(),
                Host::Name(_) => Ipv4Addr::from_bits(FORWARDED_NAMES.to_bits() + 1 + first_mention).into(),
            };
            let address = SocketAddr::new(inside, port);
            if forwards.iter().all(|forward| forward.address != address) {
                forwards.push(Forward { address, destination: Destination { host: host.clone(), port } });
            }
        }
        forwards
    }

    fn is_open(&self, host: &Host, port: u16) -> bool {
        self.open_hosts.iter().any(|open| open.opens(host, port))
    }

    fn is_listed(&self, host: &Host) -> bool {
        self.listed.as_ref().is_none_or(|listed| listed.iter().any(|pattern| pattern.covers(host)))
    }

    /// Whether the address of a name could change the verdict on it. If not, an unlisted name is never looked up.
    pub(super) fn has_addresses(&self) -> bool {
        let has_range = self.listed.iter().flatten().any(|pattern| matches!(pattern, HostPattern::Range(_)));
        has_range || self.open_hosts.iter().any(|open| matches!(open.host, Host::Address(_)))
    }

    /// Checks a destination by its name alone, for when no address is known.
    pub(super) fn check_name(&self, destination: &Destination) -> Result<(), RefusalReason> {
        match &destination.host {
            host if self.is_open(host, destination.port) => Ok(()),
            host if host.is_loopback() => Err(RefusalReason::ThisMachine),
            Host::Name(name) if name == METADATA_NAME => Err(RefusalReason::LinkLocal),
            host if self.is_listed(host) => Ok(()),
            _ => Err(RefusalReason::NotListed),
        }
    }

    /// Checks one address of a destination. `is_own` says whether an address is this machine's, or one of its
    /// containers'.
    pub(super) fn check_address(
        &self,
        destination: &Destination,
        address: IpAddr,
        is_own: impl Fn(IpAddr) -> bool,
    ) -> Result<(), RefusalReason> {
        let hosts = [destination.host.clone(), Host::Address(address.to_canonical())];
        if hosts.iter().any(|host| self.is_open(host, destination.port)) {
            return Ok(());
        }
        for form in [Some(address), embedded_ipv4(address)].into_iter().flatten() {
            if is_link_local(form) {
                return Err(RefusalReason::LinkLocal);
            }
            if is_always_own(form) || is_own(form) {
                return Err(RefusalReason::ThisMachine);
            }
        }
        if hosts.iter().any(|host| self.is_listed(host)) { Ok(()) } else { Err(RefusalReason::NotListed) }
    }
}

impl Forward {
    /// The name that must resolve to [`Self::address`] inside.
    pub fn name(&self) -> Option<&str> {
        match &self.destination.host {
            Host::Name(name) if name != "localhost" => Some(name),
            _ => None,
        }
    }
}

/// The IPv4 address that a mapped, compatible, translated, NAT64 or 6to4 address leads to.
fn embedded_ipv4(address: IpAddr) -> Option<IpAddr> {
    let IpAddr::V6(address) = address else { return None };
    let (high, low) = match address.segments() {
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, 0 | 1, 0, 0, 0, high, low]
        | [0x2002, high, low, ..] => (high, low),
        _ => return None,
    };
    Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into())
}

fn is_link_local(address: IpAddr) -> bool {
    let is_in_range = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_in_range || METADATA_ADDRESSES.contains(&address)
}

fn is_always_own(address: IpAddr) -> bool {
    let is_this_network = matches!(address, IpAddr::V4(address) if address.octets()[0] == 0);
    address.is_loopback() || address.is_unspecified() || is_this_network
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.reason {
            RefusalReason::NotListed => "it is not among the hosts that this task allows",
            RefusalReason::ThisMachine => "it is an address of the machine outside the sandbox",
            RefusalReason::LinkLocal => "it is a link-local address",
        };
        write!(f, "the connection to {} was refused: {reason}", self.destination)
    }
}

#[cfg(test)]
mod tests {
    use std::fmt::Debug;
    use std::str::FromStr;

    use super::RefusalReason::{LinkLocal, NotListed, ThisMachine};
    use super::*;

    const OWN: &str = "198.51.100.4";

    fn all<T: FromStr<Err: Debug>>(words: &str) -> Vec<T> {
        words.split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    fn destination(host: &str, port: u16) -> Destination {
        Destination { host: host.parse().unwrap(), port }
    }

    fn verdict(policy: &NetworkPolicy, host: &str, port: u16, address: &str) -> Result<(), RefusalReason> {
        policy.check_address(&destination(host, port), address.parse().unwrap(), |form| form.to_string() == OWN)
    }

    #[test]
    fn no_list_opens_this_machine_or_a_metadata_service() {
        let own = "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 :: ::1 ::ffff:127.0.0.1 ::127.0.0.1 ::ffff:0:7f00:1 \
            64:ff9b::7f00:1 2002:7f00:1:: 198.51.100.4 ::ffff:198.51.100.4";
        let link_local = "169.254.169.254 169.254.0.1 fe80::1 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe \
            fd00:ec2::254 100.100.100.200 168.63.129.16";
        let everything = all("0.0.0.0/0 ::/0 127.0.0.1 localhost a.example metadata.google.internal");
        for policy in [NetworkPolicy::public(&[]), NetworkPolicy::allowlist(&everything, &[])] {
            for (addresses, reason) in [(own, ThisMachine), (link_local, LinkLocal)] {
                for address in addresses.split_whitespace() {
                    assert_eq!(verdict(&policy, address, 80, address), Err(reason), "{address}");
                    assert_eq!(verdict(&policy, "a.example", 80, address), Err(reason), "a name for {address}");
                }
            }
            for address in ["203.0.113.7", "10.1.2.3", "2001:db8::1", "64:ff9b::cb00:7107"] {
                assert_eq!(verdict(&policy, "a.example", 80, address), Ok(()), "{address}");
            }
            assert_eq!(policy.check_name(&destination("app.localhost", 80)), Err(ThisMachine));
            assert_eq!(policy.check_name(&destination("Metadata.Google.Internal.", 80)), Err(LinkLocal));
        }
    }

    #[test]
    fn a_list_admits_by_name_or_by_address() {
        let policy = NetworkPolicy::allowlist(&all("a.example 203.0.113.0/24"), &[]);
        assert_eq!(verdict(&policy, "a.example", 22, "192.0.2.9"), Ok(()));
        assert_eq!(verdict(&policy, "b.example", 443, "203.0.113.7"), Ok(()));
        assert_eq!(verdict(&policy, "b.example", 443, "192.0.2.9"), Err(NotListed));
        assert_eq!(verdict(&policy, "192.0.2.9", 443, "192.0.2.9"), Err(NotListed));
        assert_eq!(policy.check_name(&destination("a.example", 443)), Ok(()));
        assert_eq!(policy.check_name(&destination("b.example", 443)), Err(NotListed));
        assert!(policy.has_addresses() && !NetworkPolicy::allowlist(&all("a.example"), &[]).has_addresses());
    }

    #[test]
    fn the_user_opens_just_the_host_and_port_named() {
        let policy = NetworkPolicy::allowlist(&[], &all("127.0.0.1:5432 db.example 169.254.1.1:80"));
        assert_eq!(verdict(&policy, "localhost", 5432, "127.0.0.1"), Ok(()));
        assert_eq!(verdict(&policy, "localhost", 5433, "127.0.0.1"), Err(ThisMachine));
        assert_eq!(verdict(&policy, "127.0.0.2", 5432, "127.0.0.2"), Err(ThisMachine));
        assert_eq!(verdict(&policy, "db.example", 1, OWN), Ok(()));
        assert_eq!(verdict(&policy, "169.254.1.1", 80, "169.254.1.1"), Ok(()));
        assert_eq!(verdict(&policy, "other.example", 5432, "203.0.113.7"), Err(NotListed));
    }

    #[test]
    fn each_open_port_is_forwarded_once() {
        let open = all("localhost:80 127.0.0.1:80 a.example a.example:22 b.example:22 a.example:23 203.0.113.7:22");
        let forwards = NetworkPolicy::public(&open).forwards();
        let found: Vec<_> = forwards.iter().map(|forward| (forward.address.to_string(), forward.name())).collect();
        let expected = [
            ("127.0.0.1:80", None),
            ("127.77.0.3:22", Some("a.example")),
            ("127.77.0.5:22", Some("b.example")),
            ("127.77.0.3:23", Some("a.example")),
            ("203.0.113.7:22", None),
        ];
        assert_eq!(found, expected.map(|(address, name)| (address.to_owned(), name)));
    }
}
