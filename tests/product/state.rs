//! Looking after a state folder, and state that outgrows memory.

use std::io::Read;

use flate2::read::GzDecoder;

use crate::harness::{COUNTS, Sandbox, files_below, repository};

fn bytes_in(sandbox: &Sandbox, folder: &str) -> usize {
    sandbox.files(folder).iter().map(|(_, bytes)| bytes.len()).sum()
}

/// A table too large for one sled batch, so that its runs are files.
fn overflowing() -> Sandbox {
    let sandbox = Sandbox::new();
    let script = "CREATE TABLE t (id BIGINT PRIMARY KEY, pad TEXT);
        INSERT INTO t SELECT i, repeat('x', 1000) FROM generate_series(1, 20000) AS s(i);";
    sandbox.run(script).succeeds();
    assert!(bytes_in(&sandbox, "state/runs") > 10 << 20);
    sandbox
}

#[test]
fn a_restored_backup_resumes_where_it_was_taken() {
    let sandbox = Sandbox::with(&[("in/log", "a\nb\na\n")]);
    sandbox.run(COUNTS).succeeds();
    sandbox.tine(&["state", "backup", "copy", "--state", "state"]).succeeds();
    sandbox.tine(&["state", "backup", "copy", "--state", "state"]).fails(&["copy"]);
    sandbox.tine(&["state", "restore", "copy", "--state", "state"]).fails(&["state"]);
    sandbox.remove("state");
    sandbox.tine(&["state", "restore", "copy", "--state", "state"]).succeeds();
    sandbox.append("in/log", "b\n");
    assert_eq!(sandbox.run(&format!("{COUNTS} SELECT * FROM counts ORDER BY 1")).rows(), ["a,2", "b,2"]);
}

#[test]
fn a_damaged_backup_restores_nothing() {
    let sandbox = Sandbox::with(&[("in/log", "a\n")]);
    sandbox.run(COUNTS).succeeds();
    sandbox.tine(&["state", "backup", "copy", "--state", "state"]).succeeds();
    let intact = std::fs::read(sandbox.path("copy")).unwrap();
    let mut flipped = intact.clone();
    flipped[intact.len() / 2] ^= 1;
    for damaged in [&flipped, &intact[..intact.len() - 13]] {
        sandbox.write("copy", damaged);
        sandbox.tine(&["state", "restore", "copy", "--state", "restored"]).fails(&["copy"]);
        assert!(!sandbox.path("restored").exists());
    }
}

#[test]
fn damage_to_a_run_file_is_reported() {
    let sandbox = overflowing();
    sandbox.tine(&["state", "verify", "--state", "state"]).succeeds();
    let (name, intact) = sandbox.files("state/runs").into_iter().max_by_key(|(_, bytes)| bytes.len()).unwrap();
    let mut flipped = intact.clone();
    flipped[intact.len() / 2] ^= 1;
    for damaged in [Some(&flipped[..]), Some(&intact[..intact.len() - 1]), None] {
        damaged.map_or_else(|| sandbox.remove(&name), |bytes| sandbox.write(&name, bytes));
        sandbox.tine(&["state", "verify", "--state", "state"]).fails(&["damaged"]);
        sandbox.tine(&["query", "SELECT min(pad) FROM t", "--state", "state"]).fails(&["damaged"]);
    }
}

#[test]
fn deleting_and_dropping_give_space_back() {
    for removal in ["DELETE FROM t", "DROP TABLE t"] {
        let sandbox = overflowing();
        sandbox.tine(&["query", removal, "--state", "state"]).succeeds();
        assert!(bytes_in(&sandbox, "state/runs") < 1 << 20, "{removal}");
    }
}

#[test]
fn tine_state_counts_each_operators_rows() {
    let sandbox = Sandbox::with(&[("in/log", "a\nb\na\nc\n")]);
    sandbox.run(COUNTS).succeeds();
    assert_eq!(sandbox.query("SELECT sum(rows), sum(bytes) > 0 FROM tine_state WHERE name = 'counts'"), ["3,true"]);
}

#[test]
fn little_memory_changes_no_answer() {
    let script = "
        CREATE TABLE t (id BIGINT PRIMARY KEY, k BIGINT, pad TEXT);
        CREATE MATERIALIZED VIEW pairs AS SELECT l.id, r.pad FROM t AS l JOIN t AS r ON l.k = r.k;
        INSERT INTO t SELECT i, i % 20000, repeat('x', 300) FROM generate_series(1, 60000) AS s(i);
        SELECT count(*), sum(id), sum(length(pad)) FROM pairs;";
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.run_with(script, &["--memory", "16MiB"]).rows(), ["180000,5400090000,54000000"]);
    let sorted = "SELECT id, pad FROM t ORDER BY id DESC";
    let rows = sandbox.tine(&["query", sorted, "--state", "state", "--memory", "16MiB", "--format", "csv"]).rows();
    assert!(rows.iter().map(|row| row.split(',').next().unwrap().parse::<i32>().unwrap()).eq((1..=60000).rev()));
}

/// Each folder under `formats` was made from the `job.sql` beside it, by a build that wrote that format.
#[test]
fn every_format_opens_and_takes_more_input() {
    for version in 1..=tine_state::FORMAT_VERSION {
        let fixture = repository().join(format!("tests/product/formats/{version}"));
        for from_backup in [false, true] {
            let sandbox = Sandbox::new();
            if from_backup {
                sandbox.write("backup", std::fs::read(fixture.join("backup")).unwrap());
                sandbox.tine(&["state", "restore", "backup", "--state", "state"]).succeeds();
            } else {
                for (name, packed) in files_below(&fixture, "state") {
                    let mut bytes = Vec::new();
                    GzDecoder::new(&packed[..]).read_to_end(&mut bytes).unwrap();
                    sandbox.write(name.trim_end_matches(".gz"), bytes);
                }
            }
            sandbox.query("INSERT INTO sales VALUES (4, 'north', 0.25, TIMESTAMP '2020-01-01 00:30:00')");
            sandbox.query("DELETE FROM sales WHERE id = 1");
            assert_eq!(
                sandbox.query("SELECT * FROM totals ORDER BY 1"),
                ["north,Oslo,2,2.75,2.50", "south,,1,4.00,4.00"]
            );
            assert_eq!(sandbox.query("SELECT id FROM latest ORDER BY 1"), ["3", "4"]);
            assert_eq!(sandbox.query("CALL total('south')"), ["4.00"]);
        }
    }
}
