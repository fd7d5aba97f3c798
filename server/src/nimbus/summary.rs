//! Storm's summaries and the metrics, put together from the records and from what each coordinator answers.
//!
//! Nothing here waits for a topology that is down. A worker is a process, and a slot is one of a node's threads.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures::future::join_all;
use serde_json::{Value, json};
use tine_cluster::{Nimbus, Node, Posted};
use tine_engine::Status;

use super::Gateway;
use super::link::Passed;
use super::map::{Entry, Map, SURVEY_PATIENCE, Seat};
use crate::http::{Failure, json_response};
use crate::monitor::{self, VERSION, merge, slots, uptime};

impl Entry {
    async fn ask(&self, passed: &Passed) -> Option<Result<String, Failure>> {
        let answer = self.responsive()?.ask(passed, SURVEY_PATIENCE).await?;
        let answer = answer.map(|body| String::from_utf8_lossy(&body).into());
        Some(answer).filter(|it| !it.as_ref().is_err_and(|failure| failure.status == StatusCode::SERVICE_UNAVAILABLE))
    }

    fn workers(&self) -> Value {
        let describe = |(index, Seat { node, worker, .. }): (usize, &Seat)| {
            let (address, pid) = worker.as_ref().map(|worker| (worker.address, worker.pid)).unzip();
            let (host, port) = address.map(|address| (address.ip(), address.port())).unzip();
            json!({ "index": index, "supervisorId": node, "host": host, "port": port, "pid": pid })
        };
        self.seats.iter().enumerate().map(describe).collect()
    }
}

impl Map {
    /// A topology's summary, from what its coordinator said if it did.
    fn summary(&self, entry: &Entry, said: Option<Value>) -> Value {
        let (spec, status) = (&entry.spec, if entry.spec.is_killed { Status::Killed } else { Status::Active });
        let silent = || {
            let fields = json!({
                "id": spec.name, "name": spec.name, "status": status.to_string(),
                "error": (!spec.is_killed).then(|| self.trouble(entry)),
                "tasksTotal": 0, "executorsTotal": 0, "replicationCount": 1, "txid": 0, "rejected": 0, "restarts": 0,
                "nextRestartSeconds": null, "stateBytes": 0, "lagBytes": null, "lagRecords": null, "watermarkMs": null,
                "troubles": [], "recentRowsPerSecond": [], "elapsedSeconds": 0, "spouts": [], "bolts": [],
            });
            merge([fields, uptime(0)])
        };
        let mut summary = said.unwrap_or_else(silent);
        // A coordinator answers while it waits for a worker that cannot start.
        if summary["error"].is_null() && entry.seats.iter().any(|it| it.worker.is_none() && it.failing.is_some()) {
            summary["error"] = (!spec.is_killed).then(|| self.trouble(entry)).into();
        }
        merge([summary, json!({ "workersTotal": spec.workers, "workers": entry.workers() })])
    }

    /// Each topology, with its coordinator's answer.
    async fn ask_all(&self, path: &'static str) -> Vec<(&Entry, Option<String>)> {
        let (passed, entries) = (Passed::get(path), self.topologies.values());
        let answers = join_all(entries.clone().map(|entry| entry.ask(&passed)).collect::<Vec<_>>()).await;
        entries.zip(answers.into_iter().map(|answer| answer?.ok())).collect()
    }

    async fn summaries(&self) -> Vec<Value> {
        let own = |text: String| serde_json::from_str::<Value>(&text).ok()?["topologies"].get(0).cloned();
        let answers = self.ask_all("/api/v1/topology/summary").await;
        answers.into_iter().map(|(entry, answer)| self.summary(entry, answer.and_then(own))).collect()
    }

    fn seats(&self) -> impl Iterator<Item = &Seat> {
        self.topologies.values().flat_map(|entry| entry.seats.iter())
    }
}

pub(super) async fn topologies(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    Json(json!({ "topologies": gateway.map().summaries().await }))
}

pub(super) async fn cluster(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let map = gateway.map();
    let mut living = map.summaries().await;
    living.retain(|summary| summary["status"] != Status::Killed.to_string());
    let tasks = living.iter().filter_map(|summary| summary["tasksTotal"].as_u64()).sum::<u64>() as usize;
    let threads = map.nodes.iter().map(|node| node.record.threads).sum();
    Json(merge([monitor::totals(map.nodes.len(), living.len(), tasks), slots(threads, map.seats().count())]))
}

pub(super) async fn nimbuses(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let describe = |(position, Posted { key, record, .. }): (usize, Posted<Nimbus>)| {
        let url: Uri = record.url.parse().unwrap_or_default();
        let place = json!({ "url": record.url, "host": url.host(), "port": url.port_u16() });
        let uptime = (key == gateway.key).then(|| gateway.front.started.elapsed().as_secs());
        merge([place, monitor::nimbus(position == 0, uptime)])
    };
    Json(json!({ "nimbuses": gateway.map().picture.all().into_iter().enumerate().map(describe).collect::<Value>() }))
}

pub(super) async fn supervisors(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let map = gateway.map();
    let describe = |Posted { key, record, .. }: &Posted<Node>| {
        let (host, port) = (record.address.ip(), record.address.port());
        let used = map.seats().filter(|seat| seat.node == *key).count();
        merge([json!({ "id": key, "version": VERSION, "host": host, "port": port }), slots(record.threads, used)])
    };
    Json(json!({ "supervisors": map.nodes.iter().map(describe).collect::<Value>() }))
}

pub(super) async fn workers(State(gateway): State<Arc<Gateway>>, Path(id): Path<String>) -> Result<Response, Failure> {
    let port = gateway.front.settings.http.parse().ok().map(|address: std::net::SocketAddr| address.port());
    Ok(Json(json!({ "logviewerPort": port, "hostPortList": gateway.map().existing(&id)?.workers() })).into_response())
}

pub(super) async fn page(
    State(gateway): State<Arc<Gateway>>,
    Path(id): Path<String>,
    passed: Passed,
) -> Result<Json<Value>, Failure> {
    let map = gateway.map();
    let entry = map.existing(&id)?;
    let said = entry.ask(&passed).await.transpose()?;
    Ok(Json(map.summary(entry, said.and_then(|text| serde_json::from_str(&text).ok()))))
}

/// Any other page of a topology. Those that the UI needs in order to show a killed one are empty.
pub(super) async fn detail(
    State(gateway): State<Arc<Gateway>>,
    Path(variables): Path<HashMap<String, String>>,
    passed: Passed,
) -> Result<Response, Failure> {
    let (map, id) = (gateway.map(), variables.get("id").map_or("", String::as_str));
    let is_down = map.existing(id)?.responsive().is_none() && variables.len() == 1;
    match passed.uri.path().rsplit('/').next() {
        Some("history") if is_down => Ok(json_response(json!({ "points": [] }).to_string())),
        Some("definitions") if map.living(id).is_err() => Ok(json_response(json!({ "definitions": [] }).to_string())),
        _ => gateway.pass(id, &passed).await,
    }
}

pub(super) async fn configuration(State(gateway): State<Arc<Gateway>>) -> Json<Value> {
    let (cluster, mut settings) = (&gateway.cluster, json!(gateway.front.settings));
    if let Some(fields) = settings.as_object_mut() {
        fields.retain(|name, _| !["state", "restart_delay_ms"].contains(&name.as_str()));
    }
    let own = json!({ "zookeeper": gateway.ensemble, "storage": cluster.storage.url(), "host": cluster.host });
    Json(merge([settings, own]))
}

pub(super) async fn metrics(State(gateway): State<Arc<Gateway>>) -> Result<Response, Failure> {
    let map = gateway.map();
    let answers = map.ask_all("/metrics").await;
    let silent = answers.iter().filter(|(_, answer)| answer.is_none());
    let silent = silent.map(|(entry, _)| (entry.spec.name.clone(), entry.spec.is_killed)).collect();
    monitor::scrape_cluster(gateway.front.clone(), silent, answers.into_iter().filter_map(|(_, answer)| answer))
}
