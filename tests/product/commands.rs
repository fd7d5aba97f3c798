//! The command line: flags, formats, and the commands that read state.

use crate::harness::{COUNTS, Process, Sandbox};

const STDIN: &str = "
    CREATE SOURCE s (line TEXT) WITH (connector = 'stdin');
    CREATE MATERIALIZED VIEW seen AS SELECT count(*) AS n FROM s;
    SELECT * FROM seen;";

#[test]
fn results_come_in_three_formats() {
    let sandbox = Sandbox::new();
    let sql = "SELECT * FROM (VALUES ('새', 10), ('a,\"b\"', NULL), ('', 2)) AS t(word, n)";
    let show = |format| sandbox.tine(&["query", sql, "--format", format]).succeeds().to_string();
    assert_eq!(show("table"), "word  |  n\n------+---\n새    | 10\na,\"b\" |\n      |  2\n");
    assert_eq!(show("csv"), "word,n\n새,10\n\"a,\"\"b\"\"\",\n\"\",2\n");
    assert_eq!(
        show("json"),
        "{\"word\":\"새\",\"n\":10}\n{\"word\":\"a,\\\"b\\\"\",\"n\":null}\n{\"word\":\"\",\"n\":2}\n"
    );
}

#[test]
fn csv_disarms_formulas_and_leaves_words_alone() {
    let sql = "SELECT '=A1', '@SUM(1)', '-2+3', '-2', '--so,', '@ana', '-'";
    let rows = Sandbox::new().tine(&["query", sql, "--format", "csv"]).rows();
    assert_eq!(rows, ["'=A1,'@SUM(1),'-2+3,-2,\"--so,\",@ana,-"]);
}

#[test]
fn bad_usage_has_status_2() {
    let sandbox = Sandbox::new();
    for args in ["", "run", "walk", "run a --workers 0", "run a --format xml", "run a -p input", "run a --memory 1x"] {
        assert_eq!(sandbox.tine(&args.split_whitespace().collect::<Vec<_>>()).exits(2, &[]), "");
    }
}

#[test]
fn without_state_nothing_is_kept() {
    let sandbox =
        Sandbox::with(&[("in/log", "a\n"), ("job.sql", &format!("\u{feff}{COUNTS}\r\nSELECT * FROM counts"))]);
    assert_eq!(sandbox.tine(&["run", "job.sql", "--format", "csv"]).rows(), ["a,1"]);
    assert_eq!(sandbox.files(".").len(), 2);
}

#[test]
fn parameters_stay_text() {
    let sandbox = Sandbox::with(&[("job.sql", "SELECT '${v}' AS v, '${w:-default}' AS w")]);
    for value in ["007", "'; DROP TABLE t; --", "a=b", "${w}", "${env:HOME}", "$${x}", "C:\\new", ""] {
        let rows = sandbox.json(&["run", "job.sql", "-p", &format!("v={value}")]);
        assert_eq!(rows, [serde_json::json!({"v": value, "w": "default"})]);
    }
    sandbox.tine(&["run", "job.sql"]).fails(&["-p v="]);
    sandbox.tine(&["run", "job.sql", "-p", "v=1", "-p", "ww=2"]).fails(&["ww"]);
}

#[test]
fn a_secret_is_never_stored_or_shown() {
    let script = "
        CREATE SOURCE s (n INT) WITH (connector = 'file', path = '${env:PLACE}/in.csv');
        CREATE MATERIALIZED VIEW total AS SELECT sum(n) AS n FROM s;
        SELECT * FROM total; SHOW CREATE SOURCE s; EXPLAIN total; SELECT * FROM tine_rejects;";
    let sandbox = Sandbox::with(&[("hunter2/in.csv", "n\n1\nx\n"), ("job.sql", script)]);
    let run = |secret: &str| {
        let mut command = sandbox.command(&["run", "job.sql", "--state", "state"]);
        command.env("PLACE", secret);
        let ended = Process::start(command).finish();
        assert!(!format!("{ended:?}").contains("hunter"), "{ended:?}");
        ended
    };
    assert!(run("hunter2").exits(3, &["${env:PLACE}/in.csv:3"]).contains("${env:PLACE}"));
    run("hunter3").fails(&["${env:PLACE}"]);
    sandbox.append("hunter2/in.csv", "2\n");
    run("hunter2").succeeds();
    for (name, bytes) in sandbox.files("state") {
        assert!(!bytes.windows(6).any(|window| window == b"hunter"), "{name} holds the secret");
    }
    assert_eq!(sandbox.query("SELECT * FROM total"), ["3"]);
    sandbox.run(script).fails(&["PLACE is not set"]);
    let mut misplaced = sandbox.command(&["query", &script.replace("path =", "path = 'x', format =")]);
    misplaced.env("PLACE", "hunter2");
    let ended = Process::start(misplaced).finish();
    assert!(ended.status == Some(1) && !ended.stderr.contains("hunter"), "{ended:?}");
    sandbox.run("SELECT '${env:PATH}'").fails(&["only in connector options"]);
}

#[test]
fn stdin_adds_to_the_state_and_cannot_be_replayed() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.start(STDIN, &[]).feed("a\nb").finish().rows(), ["2"]);
    assert_eq!(sandbox.start(STDIN, &[]).feed("a\n").finish().rows(), ["3"]);
    sandbox.run(&STDIN.replace("count(*)", "max(line)")).fails(&["WITH (backfill = false)"]);
}

#[test]
fn every_select_sees_all_of_stdin() {
    let sandbox = Sandbox::new();
    let selects = "CREATE SOURCE s (line TEXT) WITH (connector = 'stdin');
                   SELECT count(*) AS n FROM s; SELECT line FROM s ORDER BY length(line) DESC LIMIT 1;";
    sandbox.write("job.sql", selects);
    for args in [["run", "job.sql", "--format=csv"], ["query", selects, "--format=csv"]] {
        let ended = Process::start(sandbox.command(&args)).feed("a\nccc\nbb\n").finish();
        assert_eq!(ended.succeeds(), "n\n3\nline\nccc\n", "{args:?}");
    }
}

#[test]
fn a_write_may_not_take_stdin_from_a_view() {
    let script = format!("{STDIN} CREATE TABLE t (line TEXT); INSERT INTO t SELECT line FROM s; SELECT * FROM t;");
    let sandbox = Sandbox::new();
    sandbox.start(&script, &[]).feed("a\n").finish().fails(&["only once", "CREATE TABLE"]);
    let kept = sandbox.start(&script.replace("SOURCE", "TABLE"), &["--reset"]).feed("a\n").finish();
    assert_eq!(kept.succeeds(), "n\n1\nline\na\n");
}

#[test]
fn a_state_folder_among_the_input_is_not_input() {
    let sandbox = Sandbox::with(&[("in/log", "a\n"), ("job.sql", &format!("{COUNTS} SELECT * FROM counts"))]);
    assert_eq!(sandbox.tine(&["run", "job.sql", "--state", "in/state", "--format", "csv"]).rows(), ["a,1"]);
}

#[test]
fn a_folder_holds_several_topologies() {
    let sandbox = Sandbox::with(&[("in/log", "a\n"), ("other/log", "a a\n")]);
    let script = format!("{COUNTS} CREATE DRPC n AS SELECT n FROM counts WHERE word = $args;");
    sandbox.run(&script).succeeds();
    let other = format!("{script} CREATE TABLE own (x INT);");
    sandbox.run_with(&other, &["--name", "other", "-p", "input=other"]).succeeds();
    for ambiguous in [&["query", "SELECT * FROM counts"][..], &["call", "n", "a"]] {
        sandbox.tine(&[ambiguous, &["--state", "state"]].concat()).fails(&["job, other", "--topology"]);
        assert_eq!(sandbox.json(&[ambiguous, &["--topology", "job"]].concat())[0]["n"], 1);
        assert_eq!(sandbox.json(&[ambiguous, &["--topology", "other"]].concat())[0]["n"], 2);
        sandbox.tine(&[ambiguous, &["--state", "state", "--topology", "othr"]].concat()).fails(&["othr", "other"]);
    }
    sandbox.query("INSERT INTO own VALUES (7)");
    sandbox.run_with(&script, &["--reset"]).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM own"), ["7"]);
    assert_eq!(sandbox.json(&["query", "DESCRIBE own"])[0]["column"], "x");
    assert_eq!(sandbox.query("SELECT 1"), ["1"]);
}

#[test]
fn query_and_call_read_no_input() {
    let sandbox = Sandbox::with(&[("in/log", "a\n")]);
    let function = "CREATE DRPC plus(w TEXT, k INT) AS SELECT n + $k AS n FROM counts WHERE word = $w;";
    sandbox.run(&format!("{COUNTS} {function}")).succeeds();
    sandbox.append("in/log", "a\n");
    sandbox.query("CREATE TABLE t (n INT); INSERT INTO t VALUES (1)");
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,1"]);
    assert_eq!(sandbox.json(&["call", "plus", "a", "-3"])[0]["n"], -2);
    assert_eq!(sandbox.json(&["call", "plus", "a 3"])[0]["n"], 4);
    sandbox.tine(&["call", "plus", "a", "x", "--state", "state"]).fails(&["parameter k"]);
    sandbox.tine(&["call", "pluss", "--state", "state"]).fails(&["pluss", "did you mean"]);
    sandbox.remove("in");
    sandbox.query("INSERT INTO t VALUES (2)");
    assert_eq!(sandbox.query("SELECT * FROM t"), ["1", "2"]);
}

#[test]
fn explain_runs_nothing() {
    let sandbox = Sandbox::with(&[("job.sql", COUNTS)]);
    let ended = sandbox.tine(&["explain", "job.sql"]);
    for word in ["spout", "bolt", "lines", "counts", "nothing bounds it"] {
        assert!(ended.succeeds().contains(word), "no {word} in {ended:?}");
    }
    assert_eq!(sandbox.files(".").len(), 1);
}
