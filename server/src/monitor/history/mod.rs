//! Past samples of each topology's report, for windows and charts. They thin out with age, so a topology has at most
//! about 630, and they are kept in memory only.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tine_engine::{Activity, Component, Report, Topology};

use crate::Service;

/// `(step_ms, span_ms)`: one sample for each step is kept for the span.
const TIERS: [(i64, i64); 3] = [(2000, 600_000), (60_000, 10_800_000), (600_000, 86_400_000)];

/// A topology's counters. The components are in the order of its report.
#[derive(Default, PartialEq)]
pub(super) struct Totals {
    pub rows: u64,
    pub commits: u64,
    pub commit_ns: u64,
    pub components: Vec<Activity>,
}

impl Totals {
    /// What `report` has counted since `earlier`, of the same run.
    pub fn since(report: &Report, earlier: &Self) -> Self {
        let counts = |(position, Component { activity: now, .. }): (usize, &Component)| {
            let then = earlier.components.get(position).copied().unwrap_or_default();
            Activity {
                executed: now.executed.saturating_sub(then.executed),
                emitted: now.emitted.saturating_sub(then.emitted),
                transferred: now.transferred.saturating_sub(then.transferred),
                failed: now.failed.saturating_sub(then.failed),
                busy_ns: now.busy_ns.saturating_sub(then.busy_ns),
                busiest_ns: now.busiest_ns.saturating_sub(then.busiest_ns),
            }
        };
        let rows: u64 = report.components.iter().filter(|one| one.is_spout).map(|spout| spout.activity.emitted).sum();
        Self {
            rows: rows.saturating_sub(earlier.rows),
            commits: report.commits.saturating_sub(earlier.commits),
            commit_ns: report.commit_ns.saturating_sub(earlier.commit_ns),
            components: report.components.iter().enumerate().map(counts).collect(),
        }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Gauges {
    state_bytes: u64,
    lag_bytes: Option<u64>,
    lag_records: Option<u64>,
    watermark_ms: Option<i64>,
}

impl Gauges {
    /// The sum of the lags, and the earliest watermark.
    pub fn of(state_bytes: u64, components: &[Component]) -> Self {
        let sum = |lag: fn(&Component) -> Option<u64>| components.iter().filter_map(lag).reduce(u64::saturating_add);
        Self {
            state_bytes,
            lag_bytes: sum(|one| one.lag_bytes),
            lag_records: sum(|one| one.lag_records),
            watermark_ms: components.iter().filter_map(|one| one.watermark_us).min().map(|us| us.div_euclid(1000)),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Point {
    time_ms: i64,
    pub rows_per_second: f64,
    commit_ms: Option<f64>,
    #[serde(flatten)]
    gauges: Gauges,
}

struct Sample {
    time_ms: i64,
    /// The last of [`TIERS`] that keeps it.
    tier: usize,
    run: Option<i64>,
    /// Since the run began. Idle samples share one.
    totals: Arc<Totals>,
    /// Rows, commits and their time, over all runs, so that a chart goes on across a restart.
    carried: [u64; 3],
    gauges: Gauges,
}

#[derive(Default)]
pub(super) struct History {
    samples: Vec<Sample>,
}

impl History {
    fn record(&mut self, report: &Report, time_ms: i64) {
        // The clock may have been set back.
        let is_wanted = |sample: &Sample| {
            let (step_ms, span_ms) = TIERS[sample.tier];
            (1..=span_ms + step_ms).contains(&(time_ms - sample.time_ms))
        };
        self.samples.retain(is_wanted);
        let (run, gauges) = (report.started_us, Gauges::of(report.state_bytes, &report.components));
        let origin = |time_ms| Sample { time_ms, tier: 2, run, totals: Arc::default(), carried: [0; 3], gauges };
        if self.samples.is_empty() {
            self.samples.push(origin(run.map_or(time_ms, |us| us / 1000).min(time_ms - 1)));
        }
        let last = &self.samples[self.samples.len() - 1];
        let (totals, none) = (Totals::since(report, &Totals::default()), Totals::default());
        let added = Totals::since(report, if last.run == run { &last.totals } else { &none });
        let [rows, commits, commit_ns] = last.carried;
        self.samples.push(Sample {
            tier: TIERS.iter().rposition(|(step_ms, _)| time_ms / step_ms != last.time_ms / step_ms).unwrap_or(0),
            totals: if totals == *last.totals { last.totals.clone() } else { Arc::new(totals) },
            carried: [rows + added.rows, commits + added.commits, commit_ns + added.commit_ns],
            ..origin(time_ms)
        });
    }

    /// The time and the totals of this run's sample that is nearest before `start_ms`, or else of its first.
    pub fn before(&self, report: &Report, start_ms: i64) -> Option<(i64, Arc<Totals>)> {
        let of_run = || self.samples.iter().filter(|sample| sample.run == report.started_us);
        let sample = of_run().rfind(|sample| sample.time_ms <= start_ms).or_else(|| of_run().next())?;
        Some((sample.time_ms, sample.totals.clone()))
    }

    /// Means between evenly spaced samples of the last `span_ms`, up to the latest.
    pub fn points(&self, span_ms: i64) -> Vec<Point> {
        let Some(last) = self.samples.last() else { return Vec::new() };
        let span_ms = span_ms.min(last.time_ms - self.samples[0].time_ms);
        let tier = TIERS.iter().position(|(_, kept_ms)| span_ms <= *kept_ms).unwrap_or(TIERS.len() - 1);
        let is_shown = |sample: &&Sample| {
            (sample.tier >= tier || sample.time_ms == last.time_ms) && last.time_ms - sample.time_ms <= span_ms
        };
        let shown: Vec<_> = self.samples.iter().filter(is_shown).collect();
        let point = |pair: &[&Sample]| {
            let [rows, commits, commit_ns] = [0, 1, 2].map(|at| (pair[1].carried[at] - pair[0].carried[at]) as f64);
            Point {
                time_ms: pair[1].time_ms,
                rows_per_second: rows * 1000.0 / (pair[1].time_ms - pair[0].time_ms) as f64,
                commit_ms: (commits > 0.0).then(|| commit_ns / commits / 1e6),
                gauges: pair[1].gauges,
            }
        };
        shown.windows(2).map(point).collect()
    }
}

/// By name. The pointer tells a purged topology from a new one of the same name.
#[derive(Default)]
pub(crate) struct Histories(Mutex<HashMap<String, (Weak<Topology>, SharedHistory)>>);

pub(super) type SharedHistory = Arc<Mutex<History>>;

impl Histories {
    pub(super) fn of(&self, topology: &Arc<Topology>) -> SharedHistory {
        let mut all = self.0.lock();
        let known = all.get(topology.name()).filter(|(owner, _)| owner.as_ptr() == Arc::as_ptr(topology));
        let history = known.map(|(_, history)| history.clone()).unwrap_or_default();
        all.insert(topology.name().into(), (Arc::downgrade(topology), history.clone()));
        history
    }

    fn sample(&self, topologies: &[Arc<Topology>]) {
        self.0.lock().retain(|name, _| topologies.iter().any(|topology| topology.name() == name));
        for topology in topologies {
            let report = topology.report();
            self.of(topology).lock().record(&report, chrono::Utc::now().timestamp_millis());
        }
    }
}

/// Samples every topology, until shutdown.
pub(crate) async fn keep_history(service: Arc<Service>) {
    let step = Duration::from_millis(TIERS[0].0.unsigned_abs());
    while !service.shutdown.is_cancelled() {
        let sampled = service.clone();
        _ = tokio::task::spawn_blocking(move || sampled.histories.sample(&sampled.engine.topologies())).await;
        _ = tokio::time::timeout(step, service.shutdown.cancelled()).await;
    }
}

#[cfg(test)]
mod tests;
