//! A topology at one moment, with its past.

use std::sync::Arc;
use std::time::SystemTime;

use axum::Json;
use axum::extract::{Path, Query, State};
use axum::routing::{MethodRouter, get};
use serde::Deserialize;
use serde_json::{Value, json};
use tine_engine::{Report, Topology};

use super::history::{Gauges, SharedHistory, Totals};
use super::window::{Window, in_words};
use crate::Service;
use crate::http::{Failure, blocking};

pub(super) type Answer = Result<Json<Value>, Failure>;

pub(super) struct Reading {
    pub service: Arc<Service>,
    pub report: Report,
    pub history: SharedHistory,
    now_ms: i64,
}

/// What was counted in a window.
pub(super) struct Span {
    pub totals: Totals,
    /// What it really covers: less than the window if the run is younger, and a little more between samples.
    pub elapsed_ms: i64,
}

impl Span {
    /// From the opening of a txid until it is durable, as Storm writes a latency.
    pub fn complete_latency(&self) -> String {
        format!("{:.3}", mean_ms(self.totals.commit_ns, self.totals.commits))
    }
}

impl Reading {
    fn of(service: &Arc<Service>, topology: &Arc<Topology>) -> Self {
        let (now_ms, report) = (chrono::Utc::now().timestamp_millis(), topology.report());
        Self { service: service.clone(), report, history: service.histories.of(topology), now_ms }
    }

    pub fn all(service: &Arc<Service>) -> Vec<Self> {
        service.engine.topologies().iter().map(|topology| Self::of(service, topology)).collect()
    }

    pub fn over(&self, window: Window) -> Span {
        let (start_ms, started_ms) = (self.now_ms.saturating_sub(window.ms()), self.now_ms - self.uptime_ms());
        let sample = (start_ms > started_ms).then(|| self.history.lock().before(&self.report, start_ms)).flatten();
        let (since_ms, earlier) = sample.unwrap_or((started_ms, Arc::default()));
        Span { totals: Totals::since(&self.report, &earlier), elapsed_ms: (self.now_ms - since_ms).max(0) }
    }

    fn uptime_ms(&self) -> i64 {
        self.report.started_us.map_or(0, |us| (self.now_ms - us / 1000).max(0))
    }

    /// Every worker runs every component.
    pub fn tasks(&self) -> usize {
        self.report.workers * self.report.components.len()
    }

    /// The fields that the list of topologies and a topology's page share.
    pub fn summary(&self) -> Value {
        let (report, restarts) = (&self.report, self.service.restarts(&self.report.name));
        let troubles = report.components.iter().filter_map(|component| {
            component.trouble.as_ref().map(|error| json!({ "component": component.id, "error": error }))
        });
        let wait = restarts.next_at.map(|at| at.duration_since(SystemTime::now()).unwrap_or_default());
        let error = report.error.clone().or(restarts.last_error.filter(|_| wait.is_some()));
        merge([
            json!({ "id": report.name, "name": report.name, "status": report.status.to_string() }),
            uptime(if error.is_some() { 0 } else { self.uptime_ms().unsigned_abs() / 1000 }),
            json!({
                "workersTotal": report.workers,
                "tasksTotal": self.tasks(),
                "executorsTotal": self.tasks(),
                "replicationCount": 1,
                "txid": report.txid,
                "rejected": report.rejected,
                "error": error,
                "troubles": troubles.collect::<Vec<_>>(),
                "restarts": restarts.count,
                "nextRestartSeconds": wait.map(|wait| wait.as_secs_f64().ceil() as u64),
            }),
            json!(Gauges::of(report.state_bytes, &report.components)),
        ])
    }
}

#[derive(Deserialize)]
pub(super) struct WindowQuery {
    window: Option<String>,
}

pub(super) async fn answer(
    service: Arc<Service>,
    name: String,
    query: WindowQuery,
    describe: impl FnOnce(&Reading, Window) -> Result<Value, Failure> + Send + 'static,
) -> Answer {
    let window = Window::parse(query.window.as_deref())?;
    blocking(move || describe(&Reading::of(&service, &service.engine.existing(&name)?), window).map(Json)).await
}

/// Serves a path whose only variable is the topology.
pub(super) fn route(describe: fn(&Reading, Window) -> Value) -> MethodRouter<Arc<Service>> {
    get(move |State(service), Path(name), Query(query)| {
        answer(service, name, query, move |reading, window| Ok(describe(reading, window)))
    })
}

/// One object with the fields of all.
pub(crate) fn merge(objects: impl IntoIterator<Item = Value>) -> Value {
    let fields = |object| if let Value::Object(fields) = object { fields } else { Default::default() };
    Value::Object(objects.into_iter().flat_map(fields).collect())
}

pub(crate) fn uptime(seconds: u64) -> Value {
    json!({ "uptime": in_words(seconds), "uptimeSeconds": seconds })
}

pub(super) fn mean_ms(total_ns: u64, count: u64) -> f64 {
    if count == 0 { 0.0 } else { total_ns as f64 / count as f64 / 1e6 }
}
