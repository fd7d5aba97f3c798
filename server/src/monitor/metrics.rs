//! `/metrics`, in the OpenMetrics text that Prometheus reads.

use std::collections::BTreeMap;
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
use crate::{Front, Protocol, Service};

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
    ("component_executed", Counter, "Rows taken in", |it| number(it.activity.executed)),
    ("component_emitted", Counter, "Rows given out", |it| number(it.activity.emitted)),
    ("component_transferred", Counter, "Copies of rows sent to bolts", |it| number(it.activity.transferred)),
    ("component_failed", Counter, "Rows rejected", |it| number(it.activity.failed)),
    ("component_busy_seconds", Counter, "Time that all workers spent in it", |it| seconds(it.activity.busy_ns)),
    ("component_busiest_seconds", Counter, "Time that the busiest worker spent in it", |it| {
        seconds(it.activity.busiest_ns)
    }),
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
];

const OF_LISTENERS: &[Metric<Tally>] =
    &[("connections", Gauge, "Open connections", |it| number(load(&it.connections)))];

/// What Nimbus says of a topology whose coordinator does not answer, given whether it is killed.
const OF_SILENT_TOPOLOGIES: &[Metric<bool>] = &[
    (OF_TOPOLOGIES[0].0, Gauge, OF_TOPOLOGIES[0].2, |is_killed| number(!is_killed)),
    (OF_TOPOLOGIES[1].0, Gauge, OF_TOPOLOGIES[1].2, |is_killed| number(!is_killed)),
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

struct Scrape<F>(F);

impl<F> fmt::Debug for Scrape<F> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Scrape")
    }
}

impl<F: Fn(&mut DescriptorEncoder) -> fmt::Result + Send + Sync + 'static> Collector for Scrape<F> {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        self.0(&mut encoder)
    }
}

fn text_of(write: impl Fn(&mut DescriptorEncoder) -> fmt::Result + Send + Sync + 'static) -> Result<String, Failure> {
    let (mut registry, mut body) = (Registry::with_prefix("tine"), String::new());
    registry.register_collector(Box::new(Scrape(write)));
    let failed = |_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the metrics cannot be written");
    text::encode(&mut body, &registry).map_err(failed).map(|()| body)
}

fn answer(text: String) -> Response {
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text).into_response()
}

fn encode_front(encoder: &mut DescriptorEncoder, front: &Front) -> fmt::Result {
    let protocols = Protocol::ALL.map(|one| (vec![("protocol", one.name())], front.counters.of(one)));
    encode(encoder, OF_PROTOCOLS, &protocols)?;
    encode(encoder, OF_LISTENERS, &protocols)
}

fn encode_service(encoder: &mut DescriptorEncoder, service: &Service) -> fmt::Result {
    let topologies = service.engine.topologies();
    let all: Vec<_> = topologies.iter().map(|one| (one.report(), service.restarts(one.name()).count)).collect();
    let (mut reports, mut restarts, mut components, mut sessions) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (report, restart_count) in &all {
        let topology = ("topology", report.name.as_str());
        reports.push((vec![topology], report));
        restarts.push((vec![topology], restart_count));
        sessions
            .push((vec![("protocol", Protocol::Postgres.name()), topology], service.counters.of(Protocol::Postgres)));
        for component in &report.components {
            let kind = if component.is_spout { "spout" } else { "bolt" };
            let labels = vec![topology, ("component", &component.id), ("owner", &component.owner), ("kind", kind)];
            components.push((labels, component));
        }
    }
    encode(encoder, OF_TOPOLOGIES, &reports)?;
    encode(encoder, OF_RESTARTS, &restarts)?;
    encode(encoder, OF_COMPONENTS, &components)?;
    // Nimbus counts everything else itself, but does not look into a Postgres session.
    if service.is_behind_nimbus() { encode(encoder, OF_PROTOCOLS, &sessions) } else { encode_front(encoder, service) }
}

pub(super) async fn scrape(State(service): State<Arc<Service>>) -> Result<Response, Failure> {
    blocking(move || text_of(move |encoder| encode_service(encoder, &service)).map(answer)).await
}

/// Nimbus's own metrics, with the `texts` of the coordinators. `silent` has each other topology, and if it is killed.
pub(crate) fn scrape_cluster(
    front: Arc<Front>,
    silent: Vec<(String, bool)>,
    texts: impl Iterator<Item = String>,
) -> Result<Response, Failure> {
    let own = text_of(move |encoder| {
        let silent: Vec<_> = silent.iter().map(|(name, is_killed)| (vec![("topology", &**name)], is_killed)).collect();
        encode(encoder, OF_SILENT_TOPOLOGIES, &silent)?;
        encode_front(encoder, &front)
    })?;
    // Each family may be described only once, and its series must stand together.
    let mut families: BTreeMap<String, String> = BTreeMap::new();
    for text in texts.chain([own]) {
        let text = format!("\n{}", text.trim_end().trim_end_matches("# EOF").trim_end());
        for family in text.split("\n# HELP ").skip(1) {
            let (description, series): (Vec<_>, Vec<_>) = family.lines().enumerate().partition(|(at, _)| *at < 2);
            let joined = |lines: Vec<(_, &str)>| lines.iter().map(|(_, line)| format!("{line}\n")).collect::<String>();
            *families.entry(joined(description)).or_default() += &joined(series);
        }
    }
    let families = families.iter().map(|(description, series)| format!("# HELP {description}{series}"));
    Ok(answer(families.chain(["# EOF\n".into()]).collect()))
}
