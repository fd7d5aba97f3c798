//! What every sink does, shown on the one that prints.

use crate::harness::{Sandbox, example};

fn printed(sandbox: &Sandbox, script: &str) -> Vec<String> {
    sandbox.run(script).succeeds().lines().map(Into::into).collect()
}

#[test]
fn a_sink_sends_its_history_once_in_order_and_not_again_when_rebuilt() {
    let numbers: Vec<String> = (0..200_000).map(|number| format!("{number}\n")).collect();
    let sandbox = Sandbox::with(&[("in.txt", &numbers.concat())]);
    let script = |view: &str| {
        format!(
            "CREATE SOURCE lines (line TEXT) WITH (connector = 'file', path = 'in.txt');
             CREATE VIEW v AS SELECT {view} AS n FROM lines;
             CREATE SINK out FROM v WITH (connector = 'stdout');"
        )
    };
    let digits = |lines: Vec<String>| -> Vec<u32> {
        lines.iter().map(|line| line.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap()).collect()
    };
    assert!(digits(printed(&sandbox, &script("line::INT"))).into_iter().eq(0..200_000));
    assert_eq!(printed(&sandbox, &script("line::INT")), [""; 0]);
    sandbox.append("in.txt", "7\n");
    assert_eq!(digits(printed(&sandbox, &script("line::INT + 1"))), [8]);
}

#[test]
fn a_new_sink_starts_with_the_stored_rows_unless_told_not_to() {
    let sandbox = Sandbox::new();
    let table = "CREATE TABLE t (word TEXT); INSERT INTO t VALUES ('old');";
    let sinks = "CREATE SINK a FROM t WITH (connector = 'stdout');
                 CREATE SINK b FROM t WITH (connector = 'stdout', backfill = false);
                 INSERT INTO t VALUES ('new');";
    let lines = printed(&sandbox, &format!("{table} {sinks}"));
    let count = |word| lines.iter().filter(|line| line.contains(word)).count();
    assert_eq!((count("old"), count("new")), (1, 2));
}

#[test]
fn a_misspelt_sink_is_named() {
    let script = "CREATE TABLE t (n INT); CREATE SINK s FROM t WITH (connector = 'blackhol');";
    Sandbox::new().run(script).fails(&["did you mean 'blackhole'?"]);
}

#[test]
fn a_retraction_is_printed_with_its_sign() {
    let ended = Sandbox::new().tine(&["run", &example("connectors/stdout.sql")]);
    let expected = [(1, 1), (-1, 1), (1, 2)].map(|(diff, n)| format!(r#"{{"diff":{diff},"page":"/","views":{n}}}"#));
    assert_eq!(ended.succeeds().lines().collect::<Vec<_>>(), expected);
    let script = "CREATE TABLE t (n INT); CREATE SINK s FROM t WITH (connector = 'print', format = 'csv');
                  INSERT INTO t VALUES (7); DELETE FROM t;";
    assert_eq!(printed(&Sandbox::new(), script), ["diff,n", "1,7", "-1,7"]);
}
