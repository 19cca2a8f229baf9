//! Keeps web pages from using their visitor's browser to reach a source without credentials.

use std::net::IpAddr;

use http::{
    HeaderMap, HeaderValue,
    header::{HOST, ORIGIN, REFERER},
    uri::Authority,
};

/// Whether a browser sent the request for a page that is not served from this address.
///
/// Any site can point its own host name at our address, and so appear to be the same origin. A host
/// name therefore proves nothing, unless the config declares the ingest `open`.
pub(super) fn is_foreign(headers: &HeaderMap, open: bool) -> bool {
    let Some(origin) = headers.get(ORIGIN) else { return false };
    // A browser sends a scheme, or `null`. A bare name is a server's, such as Event Grid's.
    let is_server = origin != "null" && Authority::try_from(origin.as_bytes()).is_ok();
    !is_server && is_elsewhere(origin, headers, open)
}

/// The same for a GET, which an image or a link makes without an `Origin`. A page whose name
/// was pointed at us can leave out every other sign of itself, except that name.
pub(super) fn is_foreign_get(headers: &HeaderMap, open: bool) -> bool {
    let site = headers.get("sec-fetch-site");
    site.is_some_and(|site| site != "none" && site != "same-origin")
        || headers.get(REFERER).is_some_and(|page| is_elsewhere(page, headers, open))
        || (!open && host(headers).is_some_and(|host| !is_loopback(host.host())))
}

fn host(headers: &HeaderMap) -> Option<Authority> {
    Authority::try_from(headers.get(HOST)?.as_bytes()).ok()
}

fn is_elsewhere(page: &HeaderValue, headers: &HeaderMap, open: bool) -> bool {
    let page = page.to_str().ok().and_then(|url| url.split_once("://")?.1.split('/').next());
    let page = page.and_then(|authority| authority.parse::<Authority>().ok());
    match (page, host(headers)) {
        (Some(page), Some(host)) if page == host => !open && !is_loopback(page.host()),
        _ => true,
    }
}

fn is_loopback(host: &str) -> bool {
    let address = host.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    host.eq_ignore_ascii_case("localhost") || address.is_ok_and(|address| address.is_loopback())
}
