//! Storm's summaries. One server is the cluster, its Nimbus and its only supervisor, and a worker is a thread.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use tine_engine::Status;

use super::reading::{Answer, Reading, merge, uptime};
use super::window::in_words;
use crate::Service;
use crate::http::blocking;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How far back the list of topologies gives their throughput.
const RECENT_MS: i64 = 60_000;

pub(super) fn host_and_port(service: &Service) -> Value {
    let address = service.settings.http.parse::<SocketAddr>().ok();
    json!({ "host": address.map(|address| address.ip()), "port": address.map(|address| address.port()) })
}

fn unkilled(service: &Arc<Service>) -> Vec<Reading> {
    Reading::all(service).into_iter().filter(|reading| !matches!(reading.report.status, Status::Killed)).collect()
}

/// Workers may outnumber the cores, and then share them.
pub(crate) fn slots(cores: usize, used: usize) -> Value {
    let total = cores.max(used);
    json!({ "slotsTotal": total, "slotsUsed": used, "slotsFree": total - used })
}

fn own_slots(readings: &[Reading]) -> Value {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    slots(cores, readings.iter().map(|reading| reading.report.workers).sum())
}

pub(crate) fn totals(supervisors: usize, topologies: usize, tasks: usize) -> Value {
    json!({
        "stormVersion": VERSION,
        "supervisors": supervisors,
        "topologies": topologies,
        "executorsTotal": tasks,
        "tasksTotal": tasks,
    })
}

pub(super) async fn summary(State(service): State<Arc<Service>>) -> Answer {
    let readings = blocking(move || Ok(unkilled(&service))).await?;
    Ok(Json(merge([totals(1, readings.len(), readings.iter().map(Reading::tasks).sum()), own_slots(&readings)])))
}

pub(crate) fn nimbus(leads: bool, uptime_seconds: Option<u64>) -> Value {
    json!({
        "status": if leads { "Leader" } else { "Not a Leader" },
        "version": VERSION,
        "nimbusUpTime": uptime_seconds.map(in_words),
        "nimbusUpTimeSeconds": uptime_seconds,
    })
}

pub(super) async fn nimbuses(State(service): State<Arc<Service>>) -> Json<Value> {
    let fields = nimbus(true, Some(service.started.elapsed().as_secs()));
    Json(json!({ "nimbuses": [merge([host_and_port(&service), fields])] }))
}

pub(super) async fn supervisors(State(service): State<Arc<Service>>) -> Answer {
    blocking(move || {
        let supervisor = merge([
            json!({ "id": service.settings.http, "version": VERSION }),
            host_and_port(&service),
            uptime(service.started.elapsed().as_secs()),
            own_slots(&unkilled(&service)),
        ]);
        Ok(Json(json!({ "supervisors": [supervisor] })))
    })
    .await
}

pub(super) async fn topologies(State(service): State<Arc<Service>>) -> Answer {
    let listed = |reading: &Reading| {
        let points = reading.history.lock().points(RECENT_MS);
        let rates: Vec<_> = points.iter().map(|point| point.rows_per_second).collect();
        merge([reading.summary(), json!({ "recentRowsPerSecond": rates })])
    };
    blocking(move || Ok(Json(json!({ "topologies": Reading::all(&service).iter().map(listed).collect::<Value>() }))))
        .await
}
