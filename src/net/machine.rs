//! Which addresses belong to this machine. They can change, so they are read for each connection. No packet is sent.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use ipnet::IpNet;

/// How container and virtual machine managers name their bridges. Docker's others are `br-` and 12 hex digits.
const BRIDGE_PREFIXES: [&str; 7] = ["docker", "podman", "cni", "virbr", "lxcbr", "lxdbr", "incusbr"];

pub struct LocalAddresses {
    container_networks: Vec<IpNet>,
}

impl LocalAddresses {
    pub fn read() -> Self {
        let table = |path| fs::read_to_string(path).unwrap_or_default();
        Self::with_routes(&table("/proc/net/route"), &table("/proc/net/ipv6_route"))
    }

    fn with_routes(ipv4: &str, ipv6: &str) -> Self {
        let routes = ipv4.lines().filter_map(ipv4_route).chain(ipv6.lines().filter_map(ipv6_route));
        let bridged = routes.filter(|(interface, network)| is_container_bridge(interface) && network.prefix_len() > 0);
        Self { container_networks: bridged.map(|(_, network)| network).collect() }
    }

    pub fn owns(&self, address: IpAddr) -> bool {
        self.container_networks.iter().any(|network| network.contains(&address)) || is_on_an_interface(address)
    }
}

/// Binding alone proves nothing under `ip_nonlocal_bind`, but connecting fails from an address that is not ours.
fn is_on_an_interface(address: IpAddr) -> bool {
    UdpSocket::bind((address, 0)).and_then(|socket| socket.connect(socket.local_addr()?)).is_ok()
}

fn is_container_bridge(interface: &str) -> bool {
    let is_docker_id = |id: &str| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    interface.strip_prefix("br-").is_some_and(is_docker_id)
        || BRIDGE_PREFIXES.iter().any(|prefix| interface.starts_with(prefix))
}

fn ipv4_route(line: &str) -> Option<(&str, IpNet)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [interface, destination, _, _, _, _, _, mask, ..] = fields[..] else { return None };
    let address = |hex| Some(IpAddr::from(Ipv4Addr::from(u32::from_str_radix(hex, 16).ok()?.to_ne_bytes())));
    Some((interface, IpNet::with_netmask(address(destination)?, address(mask)?).ok()?))
}

fn ipv6_route(line: &str) -> Option<(&str, IpNet)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [destination, length, .., interface] = fields[..] else { return None };
    let address = Ipv6Addr::from_bits(u128::from_str_radix(destination, 16).ok()?);
    Some((interface, IpNet::new(address.into(), u8::from_str_radix(length, 16).ok()?).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[cfg(target_endian = "little")]
    fn container_bridges_are_told_from_the_local_network() {
        let ipv4 = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\tMTU\tWindow\tIRTT\n\
            br0\t0001A8C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n\
            br-lan\t0002A8C0\t00000000\t0001\t0\t0\t0\t00FFFFFF\t0\t0\t0\n\
            docker0\t000011AC\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\t0\t0\n\
            br-0123456789ab\t000012AC\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\t0\t0\n";
        let ipv6 = "20010db8000100000000000000000000 40 0 00 0 00000100 00000001 00000000 00000001 docker0\n\
            20010db8000200000000000000000000 40 0 00 0 00000100 00000001 00000000 00000001 eth0\n";
        let expected = ["172.17.0.0/16", "172.18.0.0/16", "2001:db8:1::/64"].map(|net| net.parse::<IpNet>().unwrap());
        assert_eq!(LocalAddresses::with_routes(ipv4, ipv6).container_networks, expected);
    }

    #[test]
    fn the_loopback_is_on_an_interface() {
        assert!(is_on_an_interface(Ipv4Addr::LOCALHOST.into()));
    }
}
