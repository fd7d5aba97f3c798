//! A spout's or bolt's figures, under Storm's names.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use serde_json::{Value, json};
use tine_engine::{Activity, Component};

use super::history::Gauges;
use super::reading::{self, Answer, Reading, Span, WindowQuery, mean_ms, merge};
use super::window::Window;
use crate::Service;
use crate::http::Failure;

/// Each component has one output.
pub(super) const STREAM: &str = "default";
/// Storm's capacity looks no further back than this, whatever the window.
const CAPACITY_SECONDS_MAX: u32 = 600;

pub(super) struct Measured<'a> {
    pub component: &'a Component,
    pub counts: Activity,
    /// The share of the time for which the busiest worker was in this component.
    pub capacity: f64,
    /// Of the topology, whose rows all complete together.
    pub complete_latency: String,
    workers: usize,
}

/// Each component over the window.
pub(super) fn measure(reading: &Reading, window: Window) -> (Span, Vec<Measured<'_>>) {
    let recently = match window {
        Window::Seconds(seconds) => seconds.min(CAPACITY_SECONDS_MAX),
        Window::AllTime => CAPACITY_SECONDS_MAX,
    };
    let (span, recent) = (reading.over(window), reading.over(Window::Seconds(recently)));
    let measured = |(position, component)| {
        let [counts, recent_counts]: [Activity; 2] = [&span, &recent].map(|span| span.totals.components[position]);
        Measured {
            component,
            counts,
            // Time is counted when a batch ends, so a long one can overfill a short window.
            capacity: mean_ms(recent_counts.busiest_ns, recent.elapsed_ms.unsigned_abs()).min(1.0),
            complete_latency: span.complete_latency(),
            workers: reading.report.workers,
        }
    };
    let all = reading.report.components.iter().enumerate().map(measured).collect();
    (span, all)
}

impl Measured<'_> {
    pub fn kind(&self) -> &'static str {
        if self.component.is_spout { "spout" } else { "bolt" }
    }

    /// No row is acked singly: each that is not rejected commits with its txid.
    pub fn acked(&self) -> u64 {
        let Activity { emitted, executed, failed, .. } = self.counts;
        if self.component.is_spout { emitted } else { executed.saturating_sub(failed) }
    }

    /// Milliseconds for each row. Storm's three decimals would round most to nothing.
    pub fn execute_latency(&self) -> String {
        let rows = if self.component.is_spout { self.counts.emitted } else { self.counts.executed };
        format!("{:.7}", mean_ms(self.counts.busy_ns, rows))
    }

    pub fn figures(&self) -> Value {
        let Activity { executed, emitted, transferred, failed, .. } = self.counts;
        let latency = match self.component.is_spout {
            true => json!({ "completeLatency": self.complete_latency }),
            false => json!({ "processLatency": self.execute_latency() }),
        };
        let counts = json!({
            "emitted": emitted,
            "transferred": transferred,
            "acked": self.acked(),
            "failed": failed,
            "executed": executed,
            "executeLatency": self.execute_latency(),
            "capacity": format!("{:.3}", self.capacity),
        });
        merge([counts, latency])
    }

    pub fn identity(&self) -> Value {
        let component = self.component;
        let inputs = component.inputs.iter().map(|(id, grouping)| json!({ "component": id, "grouping": grouping }));
        let fields = json!({
            "id": component.id,
            "componentType": self.kind(),
            "owner": component.owner,
            "description": component.description,
            "inputs": inputs.collect::<Value>(),
            "executors": self.workers,
            "tasks": self.workers,
            "lastError": component.trouble.as_deref().unwrap_or_default(),
        });
        merge([fields, json!(Gauges::of(component.state_bytes, std::slice::from_ref(component)))])
    }

    /// A bolt's inputs are counted together, under this name.
    pub fn joined_inputs(&self) -> String {
        self.component.inputs.iter().map(|(id, _)| id.as_str()).collect::<Vec<_>>().join(",")
    }
}

pub(super) async fn page(
    State(service): State<Arc<Service>>,
    Path((topology, id)): Path<(String, String)>,
    Query(query): Query<WindowQuery>,
) -> Answer {
    reading::answer(service, topology, query, move |reading, window| {
        let report = &reading.report;
        let missing = || Failure::new(StatusCode::NOT_FOUND, format!("{} has no component {id:?}", report.name));
        let position = report.components.iter().position(|component| component.id == id).ok_or_else(missing)?;
        let over = |window| measure(reading, window).1.swap_remove(position);
        let (one, stream) = (over(window), json!({ "stream": STREAM }));
        let windows = Window::USUAL.map(|window| merge([window.fields("windowPretty"), over(window).figures()]));
        let input = merge([json!({ "component": one.joined_inputs() }), stream.clone(), one.figures()]);
        let by_kind = match one.component.is_spout {
            true => json!({ "spoutSummary": windows }),
            false => json!({ "boltStats": windows, "inputStats": [input] }),
        };
        let fields = json!({
            "name": report.name,
            "topologyId": report.name,
            "topologyStatus": report.status.to_string(),
            "componentErrors": one.component.trouble.iter().map(|error| json!({ "error": error })).collect::<Value>(),
            "outputStats": [merge([stream, one.figures()])],
        });
        Ok(merge([one.identity(), window.fields("windowHint"), fields, by_kind]))
    })
    .await
}
