//! The settings that make a sandbox's programs use the proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::Forward;

/// Where the proxy is inside a sandbox. No common service has this port, and Linux gives it to no outgoing connection.
pub const PROXY_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 61873);

/// The sandbox's own loopback. It is spelled in several ways, since some clients take no range and some fail on
/// brackets.
const NO_PROXY: &str = "localhost,.localhost,127.0.0.1,127.0.0.0/8,0.0.0.0,::1";

/// `JAVA_TOOL_OPTIONS` is left unset: every JVM would announce it on standard error, which tests compare.
/// Some versions of Node do that for `NODE_USE_ENV_PROXY`, so tests go without it.
pub fn proxy_variables(proxy: SocketAddr, is_for_tests: bool) -> BTreeMap<String, String> {
    let url = format!("http://{proxy}");
    let java = java_settings(proxy).map(|setting| format!("-D{setting}")).collect::<Vec<_>>().join(" ");
    let maven = format!("{java} -Daether.connector.http.useSystemProperties=true");
    let groups: [(&[&str], &str); 5] = [
        (&["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"], &url),
        (&["no_proxy", "NO_PROXY"], NO_PROXY),
        (if is_for_tests { &[] } else { &["NODE_USE_ENV_PROXY"] }, "1"),
        (&["GRADLE_OPTS", "SBT_OPTS"], &java),
        (&["MAVEN_OPTS"], &maven),
    ];
    let pairs = groups.into_iter().flat_map(|(names, value)| names.iter().map(move |name| (*name, value)));
    pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// Lines for a JDK's `net.properties`, which every Java program reads without printing a notice.
pub fn java_properties(proxy: SocketAddr) -> String {
    java_settings(proxy).map(|setting| setting + "\n").collect()
}

/// No exception for the loopback is needed, since Java makes it by default.
fn java_settings(proxy: SocketAddr) -> impl Iterator<Item = String> {
    ["http", "https"].into_iter().flat_map(move |scheme| {
        [format!("{scheme}.proxyHost={}", proxy.ip()), format!("{scheme}.proxyPort={}", proxy.port())]
    })
}

/// `/etc/hosts` for a sandbox with a loopback of its own.
pub fn hosts_file(forwards: &[Forward]) -> String {
    let line = |forward: &Forward| Some(format!("{}\t{}\n", forward.address.ip(), forward.name()?));
    let forwarded: BTreeSet<_> = forwards.iter().filter_map(line).collect();
    format!("127.0.0.1\tlocalhost\n::1\tip6-localhost ip6-loopback\n{}", String::from_iter(forwarded))
}
