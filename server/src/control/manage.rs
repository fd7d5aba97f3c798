//! Storm's actions on a topology, the server's configuration, and backups.
//!
//! Storm waits after `kill` and `rebalance` for the tuples in flight. Here they are committed first, so the wait in
//! the path is not needed, and the answer says that the action is done.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::rc::Rc;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::{Value, json};
use tine_engine::{Script, Status, Topology, WORKERS_MAX, unknown};

use super::{Cancel, Remarks, Request, outlet, remarks, sql};
use crate::Service;
use crate::http::{Admitted, Failure, blocking};

type Answer = Result<Json<Value>, Failure>;

pub(crate) fn success(operation: &str, id: &str) -> Value {
    json!({ "topologyOperation": operation, "topologyId": id, "status": "success" })
}

/// The request for the topology `id`, and its script.
pub(crate) fn read_submission(mut request: Request, id: &str) -> Result<(Request, Script), Failure> {
    request.file.get_or_insert_with(|| id.into());
    request.workers.map(check_workers).transpose()?;
    if request.sql.trim().is_empty() {
        return Err(Failure::bad_request("the script is empty"));
    }
    let script = request.script()?;
    Ok((request, script))
}

pub(super) async fn submit(State(service): State<Arc<Service>>, Path(id): Path<String>, body: Bytes) -> Answer {
    blocking(move || {
        let (request, script) = read_submission(sql::read_request(&body)?, &id)?;
        let heard = Rc::new(RefCell::new(Remarks::default()));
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
pub(crate) struct Kill {
    #[serde(default)]
    pub purge: bool,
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
pub(crate) struct RebalanceOptions {
    num_workers: Option<usize>,
    executors: BTreeMap<String, usize>,
}

pub(crate) fn check_workers(workers: usize) -> Result<usize, Failure> {
    let refusal = || Failure::bad_request(format!("a topology has from 1 to {WORKERS_MAX} workers, not {workers}"));
    Some(workers).filter(|workers| (1..=WORKERS_MAX).contains(workers)).ok_or_else(refusal)
}

impl RebalanceOptions {
    pub fn read(body: &[u8]) -> Result<Self, Failure> {
        let body = if body.trim_ascii().is_empty() { b"{}" } else { body };
        sql::read_json(body).map(|Rebalance { rebalance_options, .. }| rebalance_options)
    }

    /// Every worker runs every component, so a component gets its executors from there being that many workers.
    pub fn workers(&self, components: &[String], present: usize) -> Result<usize, Failure> {
        if let Some(stray) = self.executors.keys().find(|name| !components.contains(name)) {
            return Err(Failure::bad_request(unknown("component", stray, components.iter().map(String::as_str))));
        }
        let asked = self.executors.values().copied().chain(self.num_workers).map(check_workers);
        Ok(asked.collect::<Result<Vec<_>, _>>()?.into_iter().max().unwrap_or(present))
    }
}

/// The names of its definitions, spouts and bolts.
pub(super) fn components(topology: &Topology) -> Vec<String> {
    let definitions = topology.definitions().into_iter().map(|definition| definition.name);
    definitions.chain(topology.report().components.into_iter().map(|component| component.id)).collect()
}

pub(crate) fn rebalanced(id: &str, workers: usize) -> Json<Value> {
    let mut answer = success("rebalance", id);
    answer["workers"] = workers.into();
    Json(answer)
}

pub(super) async fn rebalance(
    State(service): State<Arc<Service>>,
    path: Result<Path<(String, u32)>, PathRejection>,
    body: Bytes,
) -> Answer {
    let (Path((id, _wait_secs)), options) = (path?, RebalanceOptions::read(&body)?);
    blocking(move || {
        let topology = service.topology(&id)?;
        let workers = options.workers(&components(&topology), topology.report().workers)?;
        service.rebalance(&id, workers)?;
        Ok(rebalanced(&id, workers))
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
    stream_backup(admitted, move |out| Ok(service.engine.write_backup(out)?)).await
}

pub(crate) async fn stream_backup(
    admitted: Admitted,
    write: impl FnOnce(&mut dyn Write) -> Result<(), Failure> + Send + 'static,
) -> Result<Response, Failure> {
    outlet::answer("application/octet-stream", admitted, Cancel::default(), |out| write(&mut &out)).await
}

pub(super) async fn refuse_upload() -> Failure {
    Failure::bad_request("only a cluster's Nimbus takes programs and backups, and this is tine serve")
}
