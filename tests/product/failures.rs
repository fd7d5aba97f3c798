//! Bad records, bad scripts and bad folders: a clear message, and nothing lost.

use crate::harness::{COUNTS, Sandbox, Server};

const NUMBERS: &str = "
    CREATE SOURCE s (n INT) WITH (connector = 'file', path = 'in.jsonl');
    CREATE MATERIALIZED VIEW total AS SELECT count(*) AS rows, sum(n) AS n FROM s;
    SELECT * FROM total;";

fn counted() -> Sandbox {
    let sandbox = Sandbox::with(&[("in/log", "a\n")]);
    sandbox.run(COUNTS).succeeds();
    sandbox
}

#[test]
fn bad_records_are_kept_with_their_positions_and_cost_no_neighbour() {
    let sandbox = Sandbox::new();
    sandbox.write("in.jsonl", b"{\"n\":2}\n{\"n\":5\n{\"n\":\"many\"}\n\xff\xfe\n{\"n\":9}\n");
    assert_eq!(sandbox.run(NUMBERS).exits(3, &["in.jsonl:2", "in.jsonl:3", "many", "3 rows"]), "rows,n\n2,11\n");
    // The status is about this run, and this one rejects nothing.
    assert_eq!(sandbox.run(NUMBERS).rows(), ["2,11"]);
    let rejects = sandbox.query("SELECT origin, position FROM tine_rejects ORDER BY 2");
    assert_eq!(rejects, ["s,in.jsonl:2", "s,in.jsonl:3", "s,in.jsonl:4"]);
}

#[test]
fn a_script_can_list_its_own_rejects() {
    let sandbox = Sandbox::with(&[("in.jsonl", "{\"n\":1}\nnonsense\n")]);
    let script = NUMBERS.replace("SELECT * FROM total", "SELECT raw FROM tine_rejects");
    assert_eq!(sandbox.run(&script).exits(3, &[]), "raw\nnonsense\n");
}

#[test]
fn a_failing_expression_costs_one_row_in_one_view() {
    let sandbox = Sandbox::with(&[("in.jsonl", "{\"n\":0}\n{\"n\":5}\n")]);
    let script =
        format!("{NUMBERS} CREATE MATERIALIZED VIEW tenths AS SELECT 10 / n AS n FROM s; SELECT * FROM tenths;");
    assert_eq!(sandbox.run(&script).exits(3, &["tenths", "zero"]), "rows,n\n2,5\nn\n2\n");
}

#[test]
fn on_error_fail_stops_at_the_record() {
    let sandbox = Sandbox::with(&[("in.jsonl", "{\"n\":1}\nnonsense\n")]);
    sandbox.run(&NUMBERS.replace("path", "on_error = 'fail', path")).fails(&["in.jsonl:2"]);
    assert_eq!(sandbox.run(NUMBERS).exits(3, &[]), "rows,n\n1,1\n");
}

#[test]
fn a_missing_input_is_named_and_resets_nothing() {
    let sandbox = counted();
    sandbox.run_with(COUNTS, &["-p", "input=absent.txt"]).fails(&["absent.txt"]);
    sandbox.run_with(COUNTS, &["-p", "input=absent.txt", "--reset"]).fails(&["absent.txt"]);
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,1"]);
    assert_eq!(sandbox.run(&format!("{COUNTS} SELECT * FROM counts")).rows(), ["a,1"]);
}

#[test]
fn the_cause_is_named_whichever_worker_reports_first() {
    let sandbox = Sandbox::with(&[("in.csv", "a,b\n1,2\n")]);
    for _ in 0..10 {
        sandbox.run_with(&NUMBERS.replace("jsonl", "csv"), &["--workers", "4"]).fails(&["in.csv", "header"]);
    }
}

#[test]
fn a_missing_script_or_state_folder_is_named() {
    let sandbox = Sandbox::new();
    sandbox.tine(&["run", "absent.sql", "--state", "state"]).fails(&["absent.sql"]);
    sandbox.tine(&["query", "SELECT 1", "--state", "state"]).fails(&["no state in state"]);
    assert!(!sandbox.path("state").exists());
}

#[test]
fn a_slip_on_the_last_line_changes_nothing() {
    let sandbox = counted();
    let changed = COUNTS.replace("count(*)", "2 * count(*)");
    for (slip, words) in [
        ("SELECT wrod FROM counts", ["job.sql:5:8", "word"]),
        ("SELEC 1", ["job.sql:5:1", "SELEC"]),
        ("x = lines |> grupBy(line)", ["job.sql:5:14", "groupBy"]),
        ("CALL absent('a')", ["job.sql:5:6", "absent"]),
        ("CREATE TABLE t (a INT); INSERT INTO t (b) VALUES (1)", ["job.sql:5:", "\"b\""]),
    ] {
        for more in [&[][..], &["--reset"]] {
            sandbox.run_with(&format!("{changed}\n{slip}"), more).fails(&words);
            assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,1"], "{slip}");
        }
    }
}

#[test]
fn a_locked_folder_is_left_alone() {
    let sandbox = counted();
    let server = Server::start(&sandbox, &[]);
    sandbox.run_with(COUNTS, &["--reset"]).fails(&["locked"]);
    server.process.stop(libc::SIGTERM).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,1"]);
}

#[test]
fn damage_is_reported_or_harmless() {
    let sandbox = counted();
    sandbox.append("in/log", "b\n");
    sandbox.run(COUNTS).succeeds();
    let intact = sandbox.files("state");
    /// `None` removes the file.
    type Damage = fn(&[u8]) -> Option<Vec<u8>>;
    let damages: [Damage; 5] = [
        |_| None,
        |_| Some(Vec::new()),
        |bytes| Some(bytes[..bytes.len() / 2].into()),
        |bytes| Some(vec![0x5a; bytes.len()]),
        |bytes| Some(bytes.iter().zip(1..).map(|(byte, at)| if at % 300 == 0 { !byte } else { *byte }).collect()),
    ];
    let mut reported = 0;
    for ((name, bytes), damage) in intact.iter().flat_map(|file| damages.map(|damage| (file, damage))) {
        sandbox.remove("state");
        intact.iter().for_each(|(name, bytes)| sandbox.write(name, bytes));
        damage(bytes).map_or_else(|| sandbox.remove(name), |damaged| sandbox.write(name, damaged));
        let ended = sandbox.tine(&["query", "SELECT * FROM counts", "--state", "state", "--format", "csv"]);
        if ended.status == Some(0) {
            assert_eq!(ended.rows(), ["a,1", "b,1"], "{name}");
        } else {
            ended.fails(&["damaged"]);
            // The first attempt must not have left an empty store that the next takes for a good one.
            sandbox.run(COUNTS).fails(&["damaged"]);
            reported += 1;
        }
    }
    assert!(reported >= 3);
}
