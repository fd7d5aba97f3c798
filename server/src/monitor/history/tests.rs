use tine_engine::{Engine, Options};

use super::*;

const DAY_MS: i64 = 86_400_000;

/// Records a spout that emits 10 rows a second, from the start of a run until `end_ms`.
fn run(history: &mut History, start_ms: i64, end_ms: i64) -> Report {
    let engine = Engine::scratch(Options::default());
    let topology = engine.topology("t").unwrap();
    topology.execute("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)").unwrap();
    let mut report = topology.report();
    report.components.retain(|component| component.is_spout);
    report.components.truncate(1);
    report.started_us = Some(start_ms * 1000);
    for time_ms in (start_ms + 2000..=end_ms).step_by(2000) {
        report.components[0].activity.emitted = (time_ms - start_ms) as u64 / 100;
        history.record(&report, time_ms);
    }
    report
}

fn rates(history: &History, span_ms: i64) -> Vec<f64> {
    history.points(span_ms).iter().map(|point| point.rows_per_second).collect()
}

#[test]
fn two_days_leave_a_bounded_history_that_serves_each_window() {
    let mut history = History::default();
    let report = run(&mut history, 0, 2 * DAY_MS);
    assert!(history.samples.len() <= 630, "{}", history.samples.len());
    for (step_ms, span_ms) in TIERS {
        assert_eq!(rates(&history, span_ms), vec![10.0; (span_ms / step_ms) as usize]);
        let (_, earlier) = history.before(&report, 2 * DAY_MS - span_ms).unwrap();
        assert_eq!(Totals::since(&report, &earlier).rows, span_ms as u64 / 100);
    }
}

#[test]
fn a_chart_goes_on_across_a_restart_and_a_window_does_not() {
    let mut history = History::default();
    run(&mut history, 0, 10_000);
    let report = run(&mut history, 10_000, 16_000);
    assert_eq!(rates(&history, 600_000), [10.0; 8]);
    assert_eq!(history.before(&report, 5000).unwrap().0, 12_000);
}

#[test]
fn a_clock_that_is_set_back_drops_the_samples_from_its_future() {
    let mut history = History::default();
    let report = run(&mut history, 0, 10_000);
    history.record(&report, 5000);
    assert_eq!(history.points(DAY_MS).iter().map(|point| point.time_ms).collect::<Vec<_>>(), [2000, 4000, 5000]);
}
