//! `POST /ingest/TABLE`: a body of records, answered once it is durable and every view shows it.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;

use super::{Admitted, Failure, blocking};
use crate::Service;

const KEY_BYTES_MAX: usize = 255;

#[derive(Deserialize)]
pub(super) struct Choices {
    topology: Option<String>,
    format: Option<String>,
}

pub(super) async fn ingest(
    State(service): State<Arc<Service>>,
    Path(table): Path<String>,
    Query(choices): Query<Choices>,
    Extension(admitted): Extension<Admitted>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Failure> {
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(unsupported("send the body without a Content-Encoding"));
    }
    let format =
        choices.format.map_or_else(|| format_of(&headers).map(|it| it.map(String::from)), |it| Ok(Some(it)))?;
    let topology = service.topology_of_relation(&table, choices.topology.as_deref())?;
    let key = key_of(&headers)?.map(String::from);
    let ingested = match key.is_none().then(|| topology.ingest_quickly(&table, format.as_deref(), &body)).flatten() {
        Some(ingesting) => ingesting.await?,
        None => {
            blocking(move || {
                let _admitted = admitted;
                Ok(topology.ingest(&table, format.as_deref(), body.into(), key.as_deref())?)
            })
            .await?
        }
    };
    let mut answer = json!({ "txid": ingested.txid, "rows": ingested.rows });
    if ingested.rejected > 0 {
        answer["rejected"] = ingested.rejected.into();
        answer["firstReject"] = ingested.first_reject.into();
    }
    Ok((ingested.is_repeat.then_some([("idempotent-replayed", "true")]), Json(answer)).into_response())
}

fn unsupported(message: impl Into<String>) -> Failure {
    Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message)
}

/// `None` leaves it to the table.
fn format_of(headers: &HeaderMap) -> Result<Option<&'static str>, Failure> {
    let Some(given) = headers.get(header::CONTENT_TYPE) else { return Ok(None) };
    let given = String::from_utf8_lossy(given.as_bytes()).to_lowercase();
    let mut parts = given.split(';').map(str::trim);
    let format = match parts.next().unwrap_or_default() {
        "application/json" | "application/x-ndjson" | "application/ndjson" | "application/jsonl" => Some("json"),
        "application/jsonlines" | "application/x-jsonlines" => Some("json"),
        "text/csv" => Some("csv"),
        "text/tab-separated-values" => Some("tsv"),
        "text/plain" => Some("text"),
        // What clients such as curl send when they are told nothing.
        "" | "application/x-www-form-urlencoded" | "application/octet-stream" => None,
        other => {
            return Err(unsupported(format!("cannot read {other}; send application/json, text/csv or text/plain")));
        }
    };
    match parts.find_map(|part| part.strip_prefix("charset=")).map(|charset| charset.trim_matches('"')) {
        None | Some("utf-8" | "utf8" | "us-ascii") => Ok(format),
        Some(other) => Err(unsupported(format!("cannot read {other}; send UTF-8"))),
    }
}

fn key_of(headers: &HeaderMap) -> Result<Option<&str>, Failure> {
    let unfit = || Failure::bad_request(format!("an Idempotency-Key is 1 to {KEY_BYTES_MAX} ASCII characters"));
    let key = headers.get("idempotency-key").map(|key| key.to_str().unwrap_or_default());
    key.map(|key| (1..=KEY_BYTES_MAX).contains(&key.len()).then_some(key).ok_or_else(unfit)).transpose()
}
