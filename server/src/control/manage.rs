//! Storm's actions on a topology, the server's configuration, and backups.
//!
//! Storm waits after `kill` and `rebalance` for the tuples in flight. Here they are committed first, so the wait in
//! the path is not needed, and the answer says that the action is done.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tine_engine::{Status, Topology, WORKERS_MAX};

use super::{Cancel, Remarks, outlet, remarks, sql};
use crate::Service;
use crate::http::{Admitted, Failure, blocking};

type Answer = Result<Json<Value>, Failure>;

fn success(operation: &str, id: &str) -> Value {
    json!({ "topologyOperation": operation, "topologyId": id, "status": "success" })
}

pub(super) async fn submit(State(service): State<Arc<Service>>, Path(id): Path<String>, body: Bytes) -> Answer {
    blocking(move || {
        let mut request = sql::read_request(&body)?;
        request.file.get_or_insert_with(|| id.clone());
        request.workers.map(check_workers).transpose()?;
        if request.sql.trim().is_empty() {
            return Err(Failure::bad_request("the script is empty"));
        }
        let (script, heard) = (request.script()?, Rc::new(RefCell::new(Remarks::default())));
        let hearing = heard.clone();
        remarks::hearing(Rc::new(move |remark| hearing.borrow_mut().add(remark)), || service.submit(&id, &script))?;
        request.workers.map(|workers| service.rebalance(&id, workers)).transpose()?;
        let mut answer = success("submit", &id);
        answer["remarks"] = json!(heard.take());
        Ok(Json(answer))
    })
    .await
}

async fn change(operation: &'static str, service: Arc<Service>, id: String, status: Status) -> Answer {
    blocking(move || Ok(service.set_status(&id, status).map(|()| Json(success(operation, &id)))?)).await
}

pub(super) async fn activate(State(service): State<Arc<Service>>, Path(id): Path<String>) -> Answer {
    change("activate", service, id, Status::Active).await
}

pub(super) async fn deactivate(State(service): State<Arc<Service>>, Path(id): Path<String>) -> Answer {
    service.topology(&id)?;
    change("deactivate", service, id, Status::Inactive).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Kill {
    #[serde(default)]
    purge: bool,
}

pub(super) async fn kill(
    State(service): State<Arc<Service>>,
    path: Result<Path<(String, u32)>, PathRejection>,
    kill: Result<Query<Kill>, QueryRejection>,
) -> Answer {
    let Path((id, _wait_secs)) = path?;
    match kill?.purge {
        true => blocking(move || Ok(service.purge(&id).map(|()| Json(success("kill", &id)))?)).await,
        false => change("kill", service, id, Status::Killed).await,
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Rebalance {
    rebalance_options: RebalanceOptions,
    /// Storm's JSONP, which would let another origin read the answer.
    #[serde(rename = "callback")]
    _callback: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct RebalanceOptions {
    num_workers: Option<usize>,
    executors: BTreeMap<String, usize>,
}

fn check_workers(workers: usize) -> Result<usize, Failure> {
    let refusal = || Failure::bad_request(format!("a topology has from 1 to {WORKERS_MAX} workers, not {workers}"));
    Some(workers).filter(|workers| (1..=WORKERS_MAX).contains(workers)).ok_or_else(refusal)
}

/// Every worker runs every component, so a component gets its executors from there being that many workers.
fn workers_for(options: &RebalanceOptions, topology: &Topology) -> Result<usize, Failure> {
    let (report, definitions) = (topology.report(), topology.definitions());
    let known = || definitions.iter().map(|it| it.name.as_str()).chain(report.components.iter().map(|it| &*it.id));
    if let Some(stray) = options.executors.keys().find(|name| known().all(|known| known != *name)) {
        return Err(Failure::bad_request(tine_engine::unknown("component", stray, known())));
    }
    let asked = options.executors.values().copied().chain(options.num_workers).map(check_workers);
    Ok(asked.collect::<Result<Vec<_>, _>>()?.into_iter().max().unwrap_or(report.workers))
}

pub(super) async fn rebalance(
    State(service): State<Arc<Service>>,
    path: Result<Path<(String, u32)>, PathRejection>,
    body: Bytes,
) -> Answer {
    let Path((id, _wait_secs)) = path?;
    let body = if body.trim_ascii().is_empty() { b"{}" } else { &*body };
    let Rebalance { rebalance_options, .. } = sql::read_json(body)?;
    blocking(move || {
        let workers = workers_for(&rebalance_options, &*service.topology(&id)?)?;
        service.rebalance(&id, workers)?;
        let mut answer = success("rebalance", &id);
        answer["workers"] = workers.into();
        Ok(Json(answer))
    })
    .await
}

pub(super) async fn configuration(State(service): State<Arc<Service>>) -> Json<Value> {
    let (mut settings, options) = (json!(service.settings), service.engine.options());
    (settings["workers"], settings["memory"]) = (options.workers.into(), options.memory_bytes.into());
    Json(settings)
}

pub(super) async fn backup(
    State(service): State<Arc<Service>>,
    Extension(admitted): Extension<Admitted>,
) -> Result<Response, Failure> {
    let write = move |out| Ok(service.engine.write_backup(&mut &out)?);
    outlet::answer("application/octet-stream", admitted, Cancel::default(), write).await
}
