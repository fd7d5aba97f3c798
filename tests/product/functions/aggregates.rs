//! Combiners, reducers and aggregators.

use std::collections::BTreeMap;

use tine_engine::arrow::datatypes::DataType;
use tine_engine::{Aggregator, CombinerAggregator, Emitter, Engine, ReducerAggregator, Tuple};

use super::{json, options, refuses, started};
use crate::harness::Sandbox;

const EVENTS: &str =
    "CREATE SOURCE events (k INT, n INT, ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH (connector = 'http');";

/// It panics at a NULL, and at a total over a billion.
struct Total;

impl CombinerAggregator for Total {
    type Value = i64;

    fn init(&self, tuple: &Tuple) -> i64 {
        tuple.int(0).expect("a number")
    }

    fn combine(&self, a: i64, b: i64) -> i64 {
        Some(a + b).filter(|total| *total <= 1_000_000_000).expect("a small total")
    }

    fn zero(&self) -> i64 {
        0
    }
}

/// Any other order of the rows gives another result.
struct Digest;

impl ReducerAggregator for Digest {
    type Value = i64;

    fn init(&self) -> i64 {
        7
    }

    fn reduce(&self, digest: i64, tuple: &Tuple) -> i64 {
        (digest * 31 + tuple.int("n").expect("a number")) % 1_000_003
    }
}

/// Each value that is the highest so far, with its place; and at the end the count.
struct Records;

impl Aggregator for Records {
    type State = (i64, i64);

    fn init(&self) -> (i64, i64) {
        (0, i64::MIN)
    }

    fn aggregate(&self, (count, best): &mut (i64, i64), tuple: &Tuple, out: &mut Emitter) {
        let value = tuple.int(0).expect("a number");
        *count += 1;
        if value > *best {
            *best = value;
            out.emit([*count, value]);
        }
    }

    fn complete(&self, (count, _): (i64, i64), out: &mut Emitter) {
        out.emit((count, None::<i64>));
    }
}

fn equipped(engine: Engine) -> Engine {
    engine.register_combiner("total", DataType::Int64, Total);
    engine.register_reducer("digest", DataType::Int64, Digest);
    engine.register_aggregator("records", &[("place", DataType::Int64), ("best", DataType::Int64)], Records);
    engine
}

#[test]
fn state_is_exact_and_small_across_batches_restarts_and_failing_rows() {
    let (sandbox, mut random) = (Sandbox::new(), fastrand::Rng::with_seed(7));
    let (mut expected, mut nulls) = (BTreeMap::<i64, (i64, i64)>::new(), 0);
    let script = format!("{EVENTS} v = events |> groupBy(k) |> persistentAggregate(total(n) AS t, digest(n) AS d);");
    for workers in [1, 3, 2] {
        let options = tine_engine::Options { workers, ..options() };
        let engine = equipped(Engine::open(&sandbox.path("state"), options).unwrap());
        let topology = started(&engine, if workers == 1 { &script } else { "SELECT 1" });
        for _ in 0..3 {
            let mut body = String::new();
            for _ in 0..6000 {
                let (k, n) = (random.i64(0..20), (random.u32(0..2000) > 0).then(|| random.i64(0..50)));
                let (total, digest) = expected.entry(k).or_insert((0, 7));
                n.inspect(|n| (*total, *digest) = (*total + n, (*digest * 31 + n) % 1_000_003));
                nulls += usize::from(n.is_none());
                body += &format!("{}\n", serde_json::json!({ "k": k, "n": n }));
            }
            topology.ingest("events", Some("json"), body.into(), None).unwrap();
        }
        let rows: Vec<[i64; 3]> = expected.iter().map(|(k, (total, digest))| [*k, *total, *digest]).collect();
        assert_eq!(json(&topology, "SELECT * FROM v ORDER BY k"), serde_json::to_string(&rows).unwrap());
        assert_eq!(json(&topology, "SELECT count(*) FROM tine_rejects"), format!("[[{}]]", 2 * nulls));
        let bytes: u64 = topology.report().components.iter().map(|component| component.state_bytes).sum();
        assert!((1..20_000).contains(&bytes), "{bytes} bytes for 20 groups");
    }
    assert!(nulls > 0);
}

#[test]
fn a_combination_that_fails_leaves_the_stored_value() {
    let engine = equipped(Engine::scratch(options()));
    let script = "CREATE MATERIALIZED VIEW v AS SELECT total(n), digest(n) FILTER (WHERE n < 9) FROM events;";
    let topology = started(&engine, &format!("{EVENTS} {script}"));
    assert_eq!(json(&topology, "SELECT * FROM v"), "[[0,7]]");
    for n in [900_000_000, 800_000_000, 1] {
        topology.execute(&format!("INSERT INTO events (n) VALUES ({n})")).unwrap();
    }
    assert_eq!(json(&topology, "SELECT * FROM v"), "[[900000001,218]]");
    assert_eq!(json(&topology, "SELECT raw FROM tine_rejects"), r#"[["rows that combine to 800000000"]]"#);
    assert_eq!(json(&topology, "SELECT total(DISTINCT n), total(n) FROM (VALUES (2), (2), (3)) t(n)"), "[[5,7]]");
}

#[test]
fn an_aggregator_gives_any_number_of_tuples_for_a_batch_or_a_window() {
    let engine = equipped(Engine::scratch(options()));
    let script = "
        batches = events |> groupBy(k) |> aggregate(records(n) AS (at, n), count() AS size) |> persist();
        hours = events |> tumblingWindow(INTERVAL '1' HOUR) |> aggregate(records(n)) |> persist();
        threes = events |> slidingWindow(3, 2) |> aggregate(records(k)) |> persist();
        drpc highs |> each(split(args) AS word) |> aggregate(records(length(word)));
        INSERT INTO events VALUES (1, 5, '2024-01-01 00:01'), (1, 3, '2024-01-01 00:02'), (2, 1, '2024-01-01 00:03'),
          (1, 8, '2024-01-01 00:04');
        INSERT INTO events VALUES (3, NULL, '2024-01-01 00:05');
        INSERT INTO events VALUES (2, 9, '2024-01-01 00:06');";
    let topology = started(&engine, &format!("{EVENTS} {script}"));
    let batches = "[[1,1,5,3],[1,3,8,3],[1,3,null,3],[2,1,1,1],[2,1,9,1],[2,1,null,1],[2,1,null,1],[3,0,null,1]]";
    assert_eq!(json(&topology, "SELECT * FROM batches ORDER BY 1, 2, 3"), batches);
    assert_eq!(json(&topology, "SELECT * FROM hours"), "[]");
    topology.execute("INSERT INTO events VALUES (4, 0, '2024-01-01 02:00')").unwrap();
    assert_eq!(json(&topology, "SELECT place, best FROM hours ORDER BY 1, 2"), "[[1,5],[4,8],[5,9],[5,null]]");
    assert_eq!(json(&topology, "SELECT origin FROM tine_rejects ORDER BY 1"), r#"[["batches"],["hours"]]"#);
    assert_eq!(json(&topology, "CALL highs('bb a ccc')"), "[[1,2],[3,3],[3,null]]");
    let counts = json(&topology, "SELECT place FROM threes WHERE best IS NULL ORDER BY 1");
    assert_eq!(counts, "[[2],[3],[3]]");
    assert_eq!(json(&topology, "CALL highs('')"), "[[0,null]]");
}

#[test]
fn what_could_not_be_kept_right_is_refused() {
    let engine = equipped(Engine::scratch(options()));
    let topology = started(&engine, &format!("{EVENTS} CREATE TABLE t (n INT);"));
    refuses(&topology, "CREATE MATERIALIZED VIEW v AS SELECT total(n) FROM t", "total() needs input that only grows");
    refuses(&topology, "v = events |> persistentAggregate(records(n))", "within a batch or a window");
    refuses(&topology, "SELECT digest(n ORDER BY n) FROM t", "order of arrival");
    refuses(&topology, "SELECT total(n) OVER () FROM t", "as a window function");
}
