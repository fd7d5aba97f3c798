//! What a rerun makes of input that has changed since the last one.

use std::process::Command;

use crate::harness::{COUNTS, Sandbox};

#[track_caller]
fn counts(sandbox: &Sandbox) -> String {
    sandbox.run(&format!("{COUNTS} SELECT word, n FROM counts ORDER BY word")).rows().join(" ")
}

#[test]
fn only_what_is_new_is_counted() {
    let sandbox = Sandbox::with(&[("in/log", "a b\na\n")]);
    assert_eq!(counts(&sandbox), "a,2 b,1");
    assert_eq!(counts(&sandbox), "a,2 b,1");
    sandbox.append("in/log", "b c\n");
    assert_eq!(counts(&sandbox), "a,2 b,2 c,1");
    sandbox.write("in/earlier", "d\n");
    assert_eq!(counts(&sandbox), "a,2 b,2 c,1 d,1");
    sandbox.remove("in/log");
    assert_eq!(counts(&sandbox), "a,2 b,2 c,1 d,1");
}

#[test]
fn a_file_is_followed_through_rotation_and_compression() {
    let sandbox = Sandbox::with(&[("in/log", "a\n")]);
    assert_eq!(counts(&sandbox), "a,1");
    sandbox.append("in/log", "b\n");
    sandbox.rename("in/log", "in/log.1");
    sandbox.write("in/log", "c\n");
    assert_eq!(counts(&sandbox), "a,1 b,1 c,1");
    sandbox.append("in/log.1", "d\n");
    assert!(Command::new("gzip").arg(sandbox.path("in/log.1")).status().unwrap().success());
    assert_eq!(counts(&sandbox), "a,1 b,1 c,1 d,1");
}

#[test]
fn a_moved_folder_is_not_counted_again() {
    let sandbox = Sandbox::with(&[("in/log", "a\n")]);
    counts(&sandbox);
    sandbox.rename("in", "moved");
    sandbox.append("moved/log", "b\n");
    assert_eq!(
        sandbox.run_with(&format!("{COUNTS} SELECT * FROM counts"), &["-p", "input=moved"]).rows(),
        ["a,1", "b,1"]
    );
}

#[test]
fn a_copy_and_a_replacement_are_new_input() {
    let sandbox = Sandbox::with(&[("in/one", "a\n")]);
    counts(&sandbox);
    sandbox.write("in/two", "a\n");
    assert_eq!(counts(&sandbox), "a,2");
    sandbox.write("in/one", "b\nc\n");
    assert_eq!(counts(&sandbox), "a,2 b,1 c,1");
}

#[test]
fn an_edit_is_refused_until_reset() {
    let sandbox = Sandbox::with(&[("in/log", "a\nb\nc\nd\n")]);
    counts(&sandbox);
    sandbox.write("in/log", "a\nb\nx\nd\ne\n");
    sandbox.run(COUNTS).fails(&["in/log", "--reset"]);
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,1", "b,1", "c,1", "d,1"]);
    sandbox.run_with(COUNTS, &["--reset"]).succeeds();
    assert_eq!(counts(&sandbox), "a,1 b,1 d,1 e,1 x,1");
}

#[test]
fn an_unterminated_line_is_never_two_records() {
    let sandbox = Sandbox::with(&[("in/log", "red\nblue ja")]);
    assert_eq!(counts(&sandbox), "blue,1 ja,1 red,1");
    sandbox.append("in/log", "y\nfox\n");
    sandbox.run(COUNTS).exits(3, &["in/log:2"]);
    assert_eq!(counts(&sandbox), "blue,1 fox,1 ja,1 red,1");
}

#[test]
fn a_select_over_a_source_covers_every_run() {
    let script = "CREATE SOURCE s (n INT) WITH (connector = 'file', path = 'in.csv'); SELECT sum(n) FROM s;";
    let sandbox = Sandbox::with(&[("in.csv", "n\n1\n2\n")]);
    assert_eq!(sandbox.run(script).rows(), ["3"]);
    sandbox.append("in.csv", "4\n");
    assert_eq!(sandbox.run(script).rows(), ["7"]);
    assert_eq!(sandbox.run(&script.replace("sum", "count")).rows(), ["3"]);
    assert_eq!(sandbox.query("SELECT max(n) FROM s"), ["4"]);
}

const WINDOWS: &str = "
    CREATE SOURCE e (ts TIMESTAMP, WATERMARK FOR ts AS ts)
      WITH (connector = 'file', path = 'e.csv', timestamp_unit = 's');
    CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n FROM e;
    CREATE MATERIALIZED VIEW closed AS
      SELECT window_start, count(*) AS n FROM TUMBLE(e, ts, INTERVAL '10' SECOND) GROUP BY 1 EMIT ON WINDOW CLOSE;
    SELECT extract(second FROM window_start)::INT AS start, n FROM closed ORDER BY 1;";

#[test]
fn the_last_window_closes_only_when_nothing_can_follow() {
    let sandbox = Sandbox::with(&[("e.csv", "ts\n2\n5\n13\n")]);
    assert_eq!(sandbox.run(WINDOWS).rows(), ["0,2"]);
    assert_eq!(sandbox.tine(&["run", "job.sql", "--format", "csv"]).rows(), ["0,2", "10,1"]);
    assert_eq!(sandbox.run(WINDOWS).rows(), ["0,2"]);
    sandbox.append("e.csv", "14\n");
    assert_eq!(sandbox.run(WINDOWS).rows(), ["0,2"]);
    assert_eq!(sandbox.run_with(WINDOWS, &["--drain"]).rows(), ["0,2", "10,2"]);
}

#[test]
fn a_late_row_is_rejected_and_still_counts_where_it_can() {
    let sandbox = Sandbox::with(&[("e.csv", "ts\n3\n31\n")]);
    sandbox.run(WINDOWS).succeeds();
    sandbox.append("e.csv", "6\n");
    assert_eq!(sandbox.run(WINDOWS).exits(3, &["late"]), "start,n\n0,1\n");
    assert_eq!(sandbox.query("SELECT * FROM total"), ["3"]);
    assert_eq!(sandbox.query("SELECT origin FROM tine_rejects"), ["closed"]);
}

#[test]
fn a_window_added_later_closes_without_new_input() {
    let sandbox = Sandbox::with(&[("e.csv", "ts\n2\n5\n13\n")]);
    sandbox.run(WINDOWS).succeeds();
    assert_eq!(sandbox.run(&WINDOWS.replace("'10'", "'4'")).rows(), ["0,1", "4,1"]);
}

#[test]
fn large_files_are_read_in_step_without_a_late_row() {
    let sandbox = Sandbox::new();
    for (name, step) in [("in/a.csv", 1), ("in/b.csv", 2)] {
        let lines: Vec<_> = (0..60_000).step_by(step).map(|second| format!("{second},{:100}\n", 0)).collect();
        sandbox.write(name, format!("ts,pad\n{}", lines.concat()));
    }
    let script = "
        SET batch_time_ms = 1;
        CREATE SOURCE e (ts TIMESTAMP, WATERMARK FOR ts AS ts) WITH (connector = 'file', path = 'in/*.csv', timestamp_unit = 's');
        CREATE MATERIALIZED VIEW closed AS
          SELECT window_start, count(*) AS n FROM TUMBLE(e, ts, INTERVAL '10' SECOND) GROUP BY 1 EMIT ON WINDOW CLOSE;
        SELECT count(*), min(n), max(n) FROM closed;";
    assert_eq!(sandbox.run_with(script, &["--drain"]).rows(), ["6000,15,15"]);
    assert_eq!(sandbox.run(script).rows(), ["6000,15,15"]);
}
