//! The files of the web UI, from `server/ui`.

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};

use crate::http::Failure;

macro_rules! files {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../ui/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = files![
    "actions.js",
    "api.js",
    "app.css",
    "app.js",
    "console.css",
    "drawings.css",
    "call-form.js",
    "changes.js",
    "chart.js",
    "cluster.js",
    "components.js",
    "console.js",
    "dom.js",
    "format.js",
    "graph.js",
    "layout.js",
    "live.js",
    "logs.js",
    "measures.js",
    "overview.js",
    "rejects.js",
    "results.js",
    "status.js",
    "topologies.js",
    "topology.js",
    "widgets.js",
];

/// The page holds no data, and is the same with or without the token. Its script fetches the other files with it.
pub(crate) fn sign_in_page() -> Response {
    let (Ok(high), Ok(low)) = (getrandom::u64(), getrandom::u64()) else {
        return Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the system gives no random numbers").into_response();
    };
    let nonce = format!("{high:016x}{low:016x}");
    let (styles, script) = (include_str!("../../ui/base.css"), include_str!("../../ui/sign-in.js"));
    let inline =
        format!(r#"<style nonce="{nonce}">{styles}</style><script type="module" nonce="{nonce}">{script}</script>"#);
    let page =
        include_str!("../../ui/index.html").replace("<!-- The server puts base.css and sign-in.js here. -->", &inline);
    // Trusted Types, with no policy allowed, make the browser refuse any string that is assigned as markup.
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}' blob:; style-src 'nonce-{nonce}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    );
    ([(header::CONTENT_SECURITY_POLICY, policy)], Html(page)).into_response()
}

pub(crate) async fn file(Path(name): Path<String>) -> Result<Response, Failure> {
    let missing = || Failure::new(StatusCode::NOT_FOUND, "the UI has no such file");
    let (_, text) = FILES.iter().find(|(known, _)| *known == name).ok_or_else(missing)?;
    let kind = if name.ends_with(".css") { "text/css; charset=utf-8" } else { "text/javascript; charset=utf-8" };
    Ok(([(header::CONTENT_TYPE, kind)], *text).into_response())
}
