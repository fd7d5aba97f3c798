//! A script that is changed between runs.
//!
//! Input that has been deleted cannot be read again, so deleting it shows which views kept their state.

use crate::harness::{COUNTS, Sandbox};

const LINES: &str = "CREATE MATERIALIZED VIEW seen AS SELECT count(*) AS n FROM lines; SELECT * FROM seen;";

/// `counts` holds a,2 and b,1, from a file that is gone.
fn without_history() -> Sandbox {
    let sandbox = Sandbox::with(&[("in/old", "a b\na\n")]);
    sandbox.run(COUNTS).succeeds();
    sandbox.remove("in/old");
    sandbox.write("in/new", "c\n");
    sandbox
}

#[test]
fn a_reformatted_view_keeps_its_state() {
    let script = COUNTS.replace("SELECT word,", "select -- each word\n  WORD ,").replace("t(word)", "pieces(word)");
    assert_eq!(without_history().run(&format!("{script} SELECT * FROM counts")).rows(), ["a,2", "b,1", "c,1"]);
}

#[test]
fn a_changed_view_is_rebuilt_with_the_views_that_read_it() {
    let script =
        format!("{COUNTS} CREATE MATERIALIZED VIEW most AS SELECT max(n) AS n FROM counts; SELECT * FROM most;");
    let sandbox = Sandbox::with(&[("in/log", "a A\n")]);
    assert_eq!(sandbox.run(&script).rows(), ["1"]);
    sandbox.append("in/log", "a\n");
    assert_eq!(sandbox.run(&script.replace("split", "tokenize")).rows(), ["3"]);
}

#[test]
fn a_changed_macro_or_plain_view_rebuilds_what_uses_it() {
    let script = "
        CREATE SOURCE s (n INT) WITH (connector = 'file', path = 'in.csv');
        CREATE FUNCTION scale(n INT) RETURNS INT RETURN n * 10;
        CREATE VIEW large AS SELECT n FROM s WHERE n > 1;
        CREATE MATERIALIZED VIEW total AS SELECT sum(scale(n)) AS n FROM large;
        SELECT * FROM total;";
    let sandbox = Sandbox::with(&[("in.csv", "n\n1\n2\n3\n")]);
    assert_eq!(sandbox.run(script).rows(), ["50"]);
    assert_eq!(sandbox.run(&script.replace("10", "100")).rows(), ["500"]);
    assert_eq!(sandbox.run(&script.replace("> 1", "> 2")).rows(), ["30"]);
}

#[test]
fn a_source_with_a_new_column_is_read_again() {
    let script = "
        CREATE SOURCE s (a INT) WITH (connector = 'file', path = 'in.csv');
        CREATE MATERIALIZED VIEW total AS SELECT sum(a) AS n FROM s;
        SELECT * FROM total;";
    let sandbox = Sandbox::with(&[("in.csv", "a,b\n1,10\nx,0\n")]);
    assert_eq!(sandbox.run(script).exits(3, &[]), "n\n1\n");
    sandbox.append("in.csv", "2,20\n");
    let wider = script.replace("a INT", "a INT, b INT").replace("sum(a)", "sum(a + b)");
    assert_eq!(sandbox.run(&wider).stdout, "n\n33\n");
    assert_eq!(sandbox.query("SELECT position FROM tine_rejects"), ["in.csv:3"]);
}

#[test]
fn a_view_of_a_view_needs_no_history() {
    let script =
        format!("{COUNTS} CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM counts; SELECT * FROM total;");
    assert_eq!(without_history().run(&script).rows(), ["4"]);
}

#[test]
fn a_view_whose_history_is_gone_is_refused_or_starts_from_now() {
    let sandbox = without_history();
    sandbox.run(&format!("{COUNTS} {LINES}")).fails(&["seen", "WITH (backfill = false)"]);
    sandbox.run(&COUNTS.replace("split", "tokenize")).fails(&["counts", "WITH (backfill = false)"]);
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,2", "b,1"]);
    let from_now = format!("{COUNTS} {}", LINES.replace("seen AS", "seen WITH (backfill = false) AS"));
    assert_eq!(sandbox.run(&from_now).rows(), ["1"]);
    sandbox.append("in/new", "d\n");
    assert_eq!(sandbox.run(&from_now).rows(), ["2"]);
    assert_eq!(sandbox.run(&format!("{COUNTS} {LINES}")).rows(), ["2"]);
}

#[test]
fn a_view_left_out_of_the_script_is_kept_current() {
    let sandbox = Sandbox::with(&[("in/log", "a\n")]);
    sandbox.run(&format!("{COUNTS} {LINES}")).succeeds();
    sandbox.append("in/log", "b\n");
    sandbox.run(COUNTS).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM seen"), ["2"]);
}

#[test]
fn a_view_defined_after_a_query_sees_all_the_input() {
    let sandbox = Sandbox::with(&[("in/log", "a\nb\n")]);
    let script = format!("{COUNTS} SELECT count(*) AS words FROM counts; {LINES}");
    assert_eq!(sandbox.run(&script).succeeds(), "words\n2\nn\n2\n");
    sandbox.append("in/log", "b\n");
    assert_eq!(sandbox.run(&script).succeeds(), "words\n2\nn\n3\n");
}

#[test]
fn a_table_with_rows_is_replaced_only_when_asked() {
    let sandbox = Sandbox::new();
    sandbox.run("CREATE TABLE t (a INT); INSERT INTO t VALUES (1);").succeeds();
    sandbox.run("CREATE TABLE t (a INT, b INT);").fails(&["holds rows", "CREATE OR REPLACE"]);
    sandbox.run("CREATE MATERIALIZED VIEW t AS SELECT 2 AS a;").fails(&["holds rows"]);
    assert_eq!(sandbox.query("SELECT * FROM t"), ["1"]);
    let replacing = "CREATE OR REPLACE TABLE t (a INT, b INT); INSERT INTO t VALUES (2, 3); SELECT * FROM t;";
    assert_eq!(sandbox.run(replacing).rows(), ["2,3"]);
    assert_eq!(sandbox.run(replacing).rows(), ["2,3"]);
}

#[test]
fn each_write_runs_once() {
    let sandbox = Sandbox::new();
    let writes = "CREATE TABLE t (n INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (1); UPDATE t SET n = n * 2;";
    for _ in 0..2 {
        assert_eq!(sandbox.run(&format!("{writes} SELECT * FROM t")).rows(), ["2", "2"]);
    }
    assert_eq!(sandbox.run(&format!("{writes} INSERT INTO t VALUES (1); SELECT * FROM t")).rows(), ["1", "2", "2"]);
    assert_eq!(sandbox.run_with(&format!("{writes} SELECT * FROM t"), &["--reset"]).rows(), ["2", "2"]);
}

#[test]
fn an_insert_from_a_view_waits_for_the_input() {
    let sandbox = Sandbox::with(&[("in/log", "a b\n")]);
    let script = format!(
        "{COUNTS} CREATE TABLE t (word TEXT, n BIGINT); INSERT INTO t (SELECT * FROM counts); SELECT * FROM t;"
    );
    assert_eq!(sandbox.run(&script).rows(), ["a,1", "b,1"]);
}

#[test]
fn each_drop_runs_once() {
    let sandbox = Sandbox::new();
    let script = "DROP TABLE IF EXISTS t; CREATE TABLE t (n INT); INSERT INTO t VALUES (1); SELECT * FROM t;";
    assert_eq!(sandbox.run(script).rows(), ["1"]);
    sandbox.query("INSERT INTO t VALUES (2)");
    assert_eq!(sandbox.run(script).rows(), ["1", "2"]);
    let script = format!("{script} DROP TABLE t; CREATE TABLE t (s TEXT); INSERT INTO t VALUES ('x');");
    for _ in 0..2 {
        sandbox.run(&script).succeeds();
        assert_eq!(sandbox.query("SELECT * FROM t"), ["x"]);
    }
}

#[test]
fn a_definition_that_a_later_one_replaces_costs_no_state() {
    let sandbox = Sandbox::new();
    let script = "
        CREATE TABLE t (a INT); INSERT INTO t VALUES (1);
        CREATE OR REPLACE TABLE t (b TEXT); INSERT INTO t VALUES ('x'); SELECT * FROM t;";
    assert_eq!(sandbox.run(script).rows(), ["x"]);
    sandbox.query("INSERT INTO t VALUES ('y')");
    assert_eq!(sandbox.run(script).rows(), ["x", "y"]);
}

#[test]
fn dropping_a_function_leaves_the_view_of_its_name_open_to_change() {
    let sandbox = Sandbox::new();
    let script = "CREATE MATERIALIZED VIEW v AS SELECT 1; CREATE DRPC v AS SELECT 0; DROP DRPC v; SELECT * FROM v;";
    assert_eq!(sandbox.run(script).rows(), ["1"]);
    assert_eq!(sandbox.run(&script.replace('1', "2")).rows(), ["2"]);
}

#[test]
fn a_view_that_is_made_and_dropped_is_not_made_again() {
    let script = format!("{COUNTS} {LINES} DROP MATERIALIZED VIEW seen; SELECT max(n) FROM counts;");
    let sandbox = Sandbox::with(&[("in/old", "a a\n")]);
    sandbox.run(&script).succeeds();
    sandbox.remove("in/old");
    sandbox.write("in/new", "a\n");
    assert_eq!(sandbox.run(&script).rows(), ["3"]);
}

#[test]
fn a_source_and_its_views_can_change_together_around_other_statements() {
    let script = "
        CREATE SOURCE s (a INT) WITH (connector = 'file', path = 'in.csv');
        CREATE MATERIALIZED VIEW first AS SELECT sum(a) AS n FROM s;
        FLUSH;
        CREATE MATERIALIZED VIEW second AS SELECT max(a) AS n FROM s;
        CREATE DRPC both_views AS SELECT first.n, second.n FROM first, second;
        CALL both_views();";
    let sandbox = Sandbox::with(&[("in.csv", "a,b\n1,10\n2,20\n")]);
    assert_eq!(sandbox.run(script).rows(), ["3,2"]);
    assert_eq!(sandbox.run(&script.replace("(a", "(b")).rows(), ["30,20"]);
}
