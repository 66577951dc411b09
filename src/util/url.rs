//! Reads and shows HTTP addresses.

use reqwest::Url;

/// `None` unless `address` is an HTTP or HTTPS address with no white space.
pub fn parse(address: &str) -> Option<Url> {
    let url = Url::parse(address).ok().filter(|_| !address.contains(char::is_whitespace))?;
    ["http", "https"].contains(&url.scheme()).then_some(url)
}

/// The address without its login and its query, either of which may hold a key.
pub fn shown(url: &Url) -> String {
    url.origin().ascii_serialization() + url.path()
}
