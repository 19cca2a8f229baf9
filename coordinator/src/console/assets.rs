//! The console's files, built into the binary.

use axum::{
    extract::Path,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{Html, IntoResponse, Response},
};

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("assets/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "api.js",
    "chart.js",
    "console.css",
    "controls.js",
    "dom.js",
    "format.js",
    "icon.svg",
    "main.js",
    "parts.js",
    "past.js",
    "pauses.js",
    "pages/audit.js",
    "pages/dead.js",
    "pages/event.js",
    "pages/groups.js",
    "pages/history.js",
    "pages/keys.js",
    "pages/limits.js",
    "pages/log.js",
    "pages/overview.js",
    "pages/routes.js",
    "pages/search.js",
];

pub(super) async fn page() -> Html<&'static str> {
    Html(include_str!("assets/index.html"))
}

/// A page that only says why there is no console. `message` is our own text, never a request's.
pub(super) fn notice(message: &str) -> Html<String> {
    Html(include_str!("assets/notice.html").replace("MESSAGE", message))
}

pub(super) async fn file(Path(name): Path<String>) -> Response {
    let Some((_, content)) = FILES.iter().find(|(own, _)| *own == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        _ => "image/svg+xml",
    };
    ([(CONTENT_TYPE, kind)], *content).into_response()
}
