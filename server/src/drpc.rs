//! `GET /drpc/F/ARGS`, `GET /drpc/F` and `POST /drpc/F`, with Storm's results and error bodies.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::percent_decode_str;
use tine_engine::{Arguments, Engine, Error};

fn json(status: StatusCode, body: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")], body)
        .into_response()
}

pub(crate) fn failure(status: StatusCode, kind: &str, message: &str) -> Response {
    json(status, serde_json::json!({ "error": kind, "errorMessage": message }).to_string())
}

pub(crate) async fn call(
    State(engine): State<Arc<Engine>>,
    uri: Uri,
    Query(named): Query<Vec<(String, String)>>,
    body: Bytes,
) -> Response {
    // A call may scan a large view, and must not hold up the other connections meanwhile.
    let answered = tokio::task::spawn_blocking(move || answer(&engine, &uri, named, &body)).await;
    match answered.unwrap_or_else(|panic| Err(Error::Other(panic.into()))) {
        Ok(rows) => json(StatusCode::OK, rows),
        Err(error @ Error::NotFound(_)) => failure(StatusCode::NOT_FOUND, "FAILED_REQUEST", &error.to_string()),
        Err(error @ Error::Failed(_)) => failure(StatusCode::BAD_REQUEST, "FAILED_REQUEST", &error.to_string()),
        Err(error) => failure(StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR", &error.to_string()),
    }
}

fn answer(engine: &Engine, uri: &Uri, mut named: Vec<(String, String)>, body: &[u8]) -> Result<String, Error> {
    let not_text = |_| Error::Failed("the request is not UTF-8 text".into());
    let call = uri.path().strip_prefix("/drpc/").unwrap_or_default();
    let (function, in_path) = call.split_once('/').unwrap_or((call, ""));
    let [function, in_path] = [function, in_path].map(|part| percent_decode_str(part).decode_utf8().map_err(not_text));
    let (function, in_path) = (function?, in_path?);
    let topology = named.iter().position(|(name, _)| name == "topology").map(|position| named.remove(position).1);
    let arguments = match (&*in_path, body) {
        ("", []) if !named.is_empty() => Arguments::Named(&named),
        (in_path, []) => Arguments::Text(in_path),
        (_, body) => Arguments::Text(str::from_utf8(body).map_err(not_text)?),
    };
    Ok(engine.topology_of_function(&function, topology.as_deref())?.call(&function, arguments)?.to_json_arrays())
}
