//! The web console's files. It runs in the browser and uses only the public REST API.

use axum::Router;
use axum::http::header;
use axum::response::Redirect;
use axum::routing::get;

/// Nothing from elsewhere, nothing inline, and no string that the browser would take as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($media_type:literal: $($name:literal)+;)+) => {
        &[
            ("/ui/", "text/html; charset=utf-8", include_str!("index.html")),
            $($((concat!("/ui/", $name), $media_type, include_str!($name)),)+)+
        ]
    };
}

/// Each with its path and its media type.
const FILES: &[(&str, &str, &str)] = files! {
    "text/css": "style.css";
    "image/svg+xml": "icon.svg";
    "text/javascript": "actions.js" "api.js" "chart.js" "connector.js" "ddl.js" "dialog.js" "dom.js"
        "form.js" "login.js" "main.js" "monitor.js" "overview.js" "parts.js" "picker.js" "table.js"
        "tables.js" "tail.js" "verify.js";
};

pub fn serves(path: &str) -> bool {
    path == "/ui" || FILES.iter().any(|(served, ..)| *served == path)
}

pub fn router<S: Clone + Send + Sync + 'static>() -> Router<S> {
    // Relative, so that it also works under a proxy's prefix.
    let entrance = Router::new().route("/ui", get(async || Redirect::temporary("ui/")));
    FILES.iter().fold(entrance, |router, &(path, media_type, content)| {
        let headers =
            [(header::CONTENT_TYPE, media_type), (header::CONTENT_SECURITY_POLICY, POLICY)];
        router.route(path, get((headers, content)))
    })
}
