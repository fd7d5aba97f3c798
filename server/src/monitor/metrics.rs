//! `/metrics`, in the OpenMetrics text that Prometheus reads.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tine_engine::{Component, Report, Status};

use crate::counters::Tally;
use crate::http::{Failure, blocking};
use crate::{Protocol, Service};

/// Its name, type and help, and how to read it from a subject that has it.
type Metric<Subject> = (&'static str, MetricType, &'static str, fn(&Subject) -> Option<f64>);
type Labels<'a> = Vec<(&'static str, &'a str)>;

fn number(value: impl Into<u64>) -> Option<f64> {
    Some(value.into() as f64)
}

fn seconds(ns: u64) -> Option<f64> {
    Some(ns as f64 / 1e9)
}

fn load(counter: &AtomicU64) -> u64 {
    counter.load(Relaxed)
}

const OF_TOPOLOGIES: &[Metric<Report>] = &[
    ("topology_active", Gauge, "1 if its status is ACTIVE", |it| number(matches!(it.status, Status::Active))),
    ("topology_failing", Gauge, "1 if an error has stopped it", |it| number(it.error.is_some())),
    ("topology_workers", Gauge, "Worker threads", |it| number(it.workers as u64)),
    ("topology_txid", Gauge, "The last committed txid", |it| number(it.txid)),
    ("topology_state_bytes", Gauge, "Size of its state", |it| number(it.state_bytes)),
    ("topology_commits", Counter, "Txids committed", |it| number(it.commits)),
    ("topology_commit_seconds", Counter, "Time from opening txids until they were durable", |it| seconds(it.commit_ns)),
    ("topology_rejects", Counter, "Rows sent to tine_rejects", |it| number(it.rejected)),
];

const OF_RESTARTS: &[Metric<u64>] = &[("topology_restarts", Counter, "Restarts after a failure", |it| number(*it))];

const OF_COMPONENTS: &[Metric<Component>] = &[
    ("component_executed", Counter, "Rows taken in", |it| number(it.executed)),
    ("component_emitted", Counter, "Rows given out", |it| number(it.emitted)),
    ("component_transferred", Counter, "Copies of rows sent to bolts", |it| number(it.transferred)),
    ("component_failed", Counter, "Rows rejected", |it| number(it.failed)),
    ("component_busy_seconds", Counter, "Time that all workers spent in it", |it| seconds(it.busy_ns)),
    ("component_busiest_seconds", Counter, "Time that the busiest worker spent in it", |it| seconds(it.busiest_ns)),
    ("component_state_bytes", Gauge, "Size of its state", |it| number(it.state_bytes)),
    ("component_lag_bytes", Gauge, "Input not yet read", |it| number(it.lag_bytes?)),
    ("component_lag_records", Gauge, "Input not yet read", |it| number(it.lag_records?)),
    ("component_watermark_seconds", Gauge, "Event time since 1970", |it| Some(it.watermark_us? as f64 / 1e6)),
    ("component_retrying", Gauge, "1 during an outage that it retries", |it| number(it.trouble.is_some())),
];

const OF_PROTOCOLS: &[Metric<Tally>] = &[
    ("requests", Counter, "Requests answered", |it| number(load(&it.requests))),
    ("request_errors", Counter, "Requests that failed or were refused", |it| number(load(&it.errors))),
    ("request_seconds", Counter, "Time spent on requests", |it| seconds(load(&it.busy_ns))),
    ("connections", Gauge, "Open connections", |it| number(load(&it.connections))),
];

fn encode<Subject>(
    encoder: &mut DescriptorEncoder,
    metrics: &[Metric<Subject>],
    subjects: &[(Labels, &Subject)],
) -> fmt::Result {
    for (name, kind, help, read) in metrics {
        let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
        for (labels, value) in subjects.iter().filter_map(|(labels, subject)| Some((labels, read(subject)?))) {
            let mut series = family.encode_family(labels)?;
            match kind {
                Counter => series.encode_counter::<NoLabelSet, _, f64>(&value, None)?,
                _ => series.encode_gauge(&value)?,
            }
        }
    }
    Ok(())
}

struct Scrape(Arc<Service>);

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let Self(service) = self;
        let topologies = service.engine.topologies();
        let all: Vec<_> = topologies.iter().map(|one| (one.report(), service.restarts(one.name()).count)).collect();
        let (mut reports, mut restarts, mut components) = (Vec::new(), Vec::new(), Vec::new());
        for (report, restart_count) in &all {
            let topology = ("topology", report.name.as_str());
            reports.push((vec![topology], report));
            restarts.push((vec![topology], restart_count));
            for component in &report.components {
                let kind = if component.is_spout { "spout" } else { "bolt" };
                let labels = vec![topology, ("component", &component.id), ("owner", &component.owner), ("kind", kind)];
                components.push((labels, component));
            }
        }
        let protocols = Protocol::ALL.map(|one| (vec![("protocol", one.name())], service.counters.of(one)));
        encode(&mut encoder, OF_TOPOLOGIES, &reports)?;
        encode(&mut encoder, OF_RESTARTS, &restarts)?;
        encode(&mut encoder, OF_COMPONENTS, &components)?;
        encode(&mut encoder, OF_PROTOCOLS, &protocols)
    }
}

pub(super) async fn scrape(State(service): State<Arc<Service>>) -> Result<Response, Failure> {
    blocking(move || {
        let (mut registry, mut body) = (Registry::with_prefix("tine"), String::new());
        registry.register_collector(Box::new(Scrape(service)));
        let failed = |_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be written");
        text::encode(&mut body, &registry).map_err(failed)?;
        let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        Ok(([(header::CONTENT_TYPE, kind)], body).into_response())
    })
    .await
}
