//! The console's files, which are in the binary. They are served as they are written.

use axum::Router;
use axum::http::header;
use axum::routing::get;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        [$((concat!("/", $name), include_str!(concat!("../console/", $name)))),*]
    };
}

pub(crate) fn router() -> Router {
    let files = files![
        "index.html",
        "style.css",
        "icon.svg",
        "app.js",
        "api.js",
        "dom.js",
        "format.js",
        "parts.js",
        "chart.js",
        "plan.js",
        "pages/overview.js",
        "pages/lists.js",
        "pages/topic.js",
        "pages/group.js",
        "pages/messages.js",
        "pages/timeline.js",
        "pages/send.js",
        "pages/dlq.js",
        "pages/doctor.js",
        "pages/quotas.js",
        "pages/login.js"
    ];
    files.into_iter().fold(Router::new(), |router, (path, text)| {
        let kind = match path.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/javascript; charset=utf-8",
        };
        let path = if path == "/index.html" { "/" } else { path };
        router.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    })
}
