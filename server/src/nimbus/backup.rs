//! Backups, which go straight to and from the storage.

use std::io::BufReader;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::Gateway;
use crate::control::stream_backup;
use crate::http::{Admitted, Failure, Upload, blocking};

pub(super) async fn write(
    State(gateway): State<Arc<Gateway>>,
    Extension(admitted): Extension<Admitted>,
) -> Result<Response, Failure> {
    stream_backup(admitted, move |out| Ok(gateway.cluster.write_backup(out)?)).await
}

pub(super) async fn restore(State(gateway): State<Arc<Gateway>>, body: Body) -> Result<Json<Value>, Failure> {
    let (mut input, cluster) =
        (BufReader::new(Upload::new(body, &gateway.front.settings.limits)), gateway.cluster.clone());
    let names =
        blocking(move || Ok(cluster.restore(&mut input).inspect_err(|_| input.get_mut().discard_rest())?)).await?;
    gateway.await_echo(|map| names.iter().all(|name| map.topologies.contains_key(name))).await;
    Ok(Json(json!({ "topologies": names })))
}
