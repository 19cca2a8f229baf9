//! Keeps web pages from using their visitor's browser to reach a source without credentials.

use std::net::IpAddr;

use http::{
    HeaderMap,
    header::{HOST, ORIGIN},
    uri::Authority,
};

/// Whether a browser sent the request for a page that is not served from this address.
///
/// Any site can point its own host name at our address, and so appear to be the same origin. A host
/// name therefore proves nothing, unless the config declares the ingest `open`.
pub(super) fn is_foreign(headers: &HeaderMap, open: bool) -> bool {
    let Some(origin) = headers.get(ORIGIN) else { return false };
    let page = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
    let page = page.and_then(|(_, authority)| authority.parse::<Authority>().ok());
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    match (page, host) {
        (Some(page), Some(host)) if page == host => !open && !is_loopback(page.host()),
        _ => true,
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
