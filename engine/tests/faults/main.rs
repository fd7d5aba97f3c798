//! Drives the real engine over a disk that fails at each step in turn.
//!
//! `TINE_FAULT_SEEDS=0..50` tries more workloads, and `7..8` replays one.

mod disk;

use std::sync::Arc;

use tine_engine::{Engine, Error, Options, Outcome, Topology};

use disk::{Fault, FaultyDisk};

const WRITES: i64 = 10;

const DEFINITIONS: &str = "
    CREATE TABLE IF NOT EXISTS t (id BIGINT PRIMARY KEY, step BIGINT, k BIGINT);
    CREATE MATERIALIZED VIEW IF NOT EXISTS sums AS SELECT k, count(*) AS n, sum(id) AS total FROM t GROUP BY k;";
/// Added halfway, so that faults also meet a backfill.
const LATER: &str = "CREATE MATERIALIZED VIEW IF NOT EXISTS pairs AS SELECT id, total FROM t JOIN sums USING (k)";

/// Write number `step` replaces some rows, and always row 0, which so records how far the workload got.
fn rows_of(seed: u64, step: i64) -> Vec<[i64; 3]> {
    let mut rng = fastrand::Rng::with_seed(seed << 8 | step as u64);
    (0..rng.usize(1..12)).map(|row| [if row == 0 { 0 } else { rng.i64(1..30) }, step, rng.i64(0..4)]).collect()
}

fn numbers(topology: &Topology, sql: &str) -> Result<Vec<Vec<i64>>, Error> {
    let Some(Outcome::Rows(rows)) = topology.execute(sql)?.pop() else { panic!("{sql} gives no rows") };
    Ok(serde_json::from_str(&rows.to_json_arrays()).unwrap())
}

/// Checks that everything is as it was after some write, and gives that write's number.
fn audit(seed: u64, topology: &Topology) -> i64 {
    let Ok(table) = numbers(topology, "SELECT * FROM t ORDER BY id") else { return 0 };
    let reached = table.first().map_or(0, |row| row[1]);
    let expected: std::collections::BTreeMap<i64, [i64; 3]> =
        (1..=reached).flat_map(|step| rows_of(seed, step)).map(|row| (row[0], row)).collect();
    assert_eq!(table, expected.values().map(|row| row.to_vec()).collect::<Vec<_>>());
    let group = |k: i64| expected.values().filter(move |row| row[2] == k).map(|row| row[0]);
    let sums: Vec<Vec<i64>> =
        (0..4).map(|k| vec![k, group(k).count() as i64, group(k).sum()]).filter(|row| row[1] > 0).collect();
    assert_eq!(numbers(topology, "SELECT * FROM sums ORDER BY k").unwrap(), sums);
    match numbers(topology, "SELECT * FROM pairs ORDER BY id") {
        Ok(pairs) => {
            assert_eq!(pairs, expected.values().map(|row| vec![row[0], group(row[2]).sum()]).collect::<Vec<_>>())
        }
        Err(error) => assert!(reached <= WRITES / 2, "{error}"),
    }
    reached
}

/// Recovers, checks, and goes on with the workload, noting each write that is acknowledged.
fn work(seed: u64, disk: &FaultyDisk, acknowledged: &mut i64) -> Result<(), Error> {
    let engine = Engine::on(Arc::new(disk.clone()), Options { workers: 1 + seed as usize % 3, ..Options::default() })?;
    let topology = engine.topology("faults")?;
    let reached = audit(seed, &topology);
    assert!(
        (*acknowledged..=*acknowledged + 1).contains(&reached),
        "write {acknowledged} was acknowledged, but recovery is at {reached}"
    );
    *acknowledged = reached;
    topology.execute(DEFINITIONS)?;
    for step in reached + 1..=WRITES {
        if step > WRITES / 2 {
            topology.execute(LATER)?;
        }
        let rows: Vec<String> =
            rows_of(seed, step).iter().map(|[id, step, k]| format!("({id}, {step}, {k})")).collect();
        topology.execute(&format!("INSERT INTO t VALUES {}", rows.join(", ")))?;
        *acknowledged = step;
    }
    assert_eq!(audit(seed, &topology), WRITES);
    engine.stop()
}

#[test]
fn recovery_is_never_older_than_the_last_acknowledged_write() {
    let seeds = std::env::var("TINE_FAULT_SEEDS").unwrap_or("1..2".into());
    let (first, end) = seeds.split_once("..").expect("seeds are a range");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let sound = FaultyDisk::new(seed, None);
        work(seed, &sound, &mut 0).unwrap();
        let mut failures = 0;
        for step in 1..=sound.steps() {
            let fault = [Fault::PowerCut, Fault::Full, Fault::Hiccup][(step + seed as usize) % 3];
            println!("seed {seed}: {fault:?} at step {step}");
            let (disk, mut acknowledged) = (FaultyDisk::new(seed << 20 | step as u64, Some((step, fault))), 0);
            if let Err(error) = work(seed, &disk, &mut acknowledged) {
                assert!(
                    error.to_string().contains(if fault == Fault::Full {
                        "the disk is full"
                    } else {
                        "the disk failed"
                    }),
                    "{error}"
                );
                failures += 1;
            }
            // The power fails again during recovery, and then stays on.
            let disk = disk.after_reboot(Some((1 + step % 7, Fault::PowerCut)));
            let _ = work(seed, &disk, &mut acknowledged);
            work(seed, &disk.after_reboot(None), &mut acknowledged).unwrap();
        }
        assert!(failures > sound.steps() / 2);
    }
}
