use std::time::Instant;

use fastrand::Rng;

use super::read;
use crate::harness::{Sandbox, example, setting, until};

/// The files that a reader sees.
fn visible(sandbox: &Sandbox) -> Vec<String> {
    let names = sandbox.files("out").into_iter().map(|(name, _)| name);
    let mut names: Vec<_> = names.filter(|name| !name.starts_with("out/.tine/")).collect();
    names.sort();
    names
}

#[test]
fn what_is_written_reads_back_in_every_format() {
    let columns = "(n BIGINT, word TEXT, price DECIMAL(6, 2), ts TIMESTAMP)";
    for (format, compression, extension) in [
        ("json", "none", ".jsonl"),
        ("json", "zstd", ".jsonl.zst"),
        ("csv", "gzip", ".csv.gz"),
        ("parquet", "zstd", ".parquet"),
    ] {
        let sandbox =
            Sandbox::with(&[("in.csv", "n,word,price,ts\n1,\"a, \"\"b\"\"\nc\",1.5,2024-03-04 05:06:07.25\n2,,,\n")]);
        let options = format!("path = 'out', format = '{format}'");
        let script = format!(
            "CREATE SOURCE t {columns} WITH (connector = 'file', path = 'in.csv');
             CREATE SINK k FROM t WITH (connector = 'file', {options}, compression = '{compression}');"
        );
        sandbox.run(&script).succeeds();
        sandbox.run(&script).succeeds();
        assert!(matches!(&visible(&sandbox)[..], [name] if name.ends_with(extension)), "{:?}", visible(&sandbox));
        let rows = read(&sandbox, columns, &options, "SELECT * FROM s ORDER BY n");
        assert_eq!(
            (rows.len(), rows),
            (3, read(&sandbox, columns, "path = 'in.csv'", "SELECT * FROM s ORDER BY n")),
            "{format}"
        );
    }
}

#[test]
fn no_value_leads_out_of_its_partition() {
    let (sandbox, long) = (Sandbox::new(), "é".repeat(300));
    let keys = ["../../x", "..", "", &format!("{long}a"), &format!("{long}b")];
    sandbox.write("in.json", keys.map(|key| format!("{{\".key\": \"{key}\"}}\n")).concat() + "{}\n");
    let script = "CREATE SOURCE t (\".key\" TEXT) WITH (connector = 'file', path = 'in.json');
                  CREATE SINK k FROM t WITH (connector = 'file', path = 'out', partition_by = '.key');";
    sandbox.run(script).succeeds();
    let files = visible(&sandbox);
    let values = files.iter().map(|name| name.strip_prefix("out/%2Ekey=").unwrap().rsplit_once('/').unwrap().0);
    let (shortened, whole): (Vec<_>, Vec<_>) = values.partition(|value| value.contains("%A9~"));
    assert_eq!((shortened.len(), whole), (2, vec!["..%2F..%2Fx", "..", "", "__HIVE_DEFAULT_PARTITION__"]));
    let lengths =
        read(&sandbox, "(\".key\" TEXT)", "path = 'out', format = 'json'", "SELECT sum(length(\".key\")) FROM s");
    assert_eq!(lengths, ["611"]);
}

#[test]
fn only_a_format_with_deletes_takes_a_query_that_retracts() {
    let sandbox = Sandbox::new();
    let script = |format: &str| {
        format!(
            "CREATE TABLE t (n INT);
             CREATE SINK k FROM t WITH (connector = 'file', path = 'out', format = '{format}');
             INSERT INTO t VALUES (1); FLUSH; UPDATE t SET n = 2;"
        )
    };
    sandbox.run(&script("csv")).fails(&["debezium-json"]);
    sandbox.run(&script("parquet")).fails(&["debezium-json"]);
    sandbox.run(&script("debezium-json")).succeeds();
    let text: String = visible(&sandbox).iter().map(|it| std::fs::read_to_string(sandbox.path(it)).unwrap()).collect();
    let changes = text.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let changes: Vec<_> = changes.map(|it| (it["before"]["n"].as_i64(), it["after"]["n"].as_i64())).collect();
    assert_eq!(changes, [(None, Some(1)), (Some(1), None), (None, Some(2))]);
}

#[test]
fn a_restart_finishes_the_moves_that_the_marker_lists_and_drops_the_rest() {
    let sandbox = Sandbox::with(&[("in.txt", "one\n")]);
    let script = "CREATE SOURCE s (line TEXT) WITH (connector = 'file', path = 'in.txt');
                  CREATE SINK k FROM s WITH (connector = 'file', path = 'out', format = 'text');";
    sandbox.run(script).succeeds();
    let (marker, content) = sandbox.files("out/.tine").remove(0);
    let hidden = |name: &str| marker.replace("marker", name);
    let commit: serde_json::Value = serde_json::from_slice(&content).unwrap();
    sandbox.rename(&visible(&sandbox)[0], &hidden(commit["moves"][0]["staged"].as_str().unwrap()));
    sandbox.write(&hidden("uncommitted.staged"), "stray\n");
    sandbox.append("in.txt", "two\n");
    sandbox.run(script).succeeds();
    assert_eq!(read(&sandbox, "(line TEXT)", "path = 'out'", "SELECT * FROM s ORDER BY 1"), ["one", "two"]);
    assert_eq!(sandbox.files("out/.tine").len(), 1);

    sandbox.remove("out");
    sandbox.append("in.txt", "three\n");
    sandbox.run(script).fails(&["has lost what was published"]);
}

#[test]
fn a_wrong_definition_is_explained() {
    let sandbox = Sandbox::with(&[("taken", "")]);
    let run = |options: &str| {
        sandbox.run(&format!(
            "CREATE SOURCE s (day INT, span INTERVAL) WITH (connector = 'fixed', rows = '1,1 day');
             CREATE SINK k FROM s WITH (connector = 'file', {options});"
        ))
    };
    run("path = 'out', partition_by = 'dya'").fails(&["did you mean 'day'?"]);
    run("path = 'out', format = 'parquet'").fails(&["span", "TEXT"]);
    run("path = 'out', file_size = '1 TB'").fails(&["256 MB"]);
    run("path = 'out', 's3.region' = 'x'").fails(&["does not apply"]);
    run("path = 'taken'").fails(&["needs a folder"]);
}

#[test]
fn the_example_archives_by_day() {
    let sandbox = Sandbox::new();
    let input = example("data/temperatures.csv");
    sandbox
        .tine(&["run", &example("connectors/files.sql"), "-p", &format!("input={input}"), "-p", "output=out"])
        .succeeds();
    assert!(visible(&sandbox)[0].starts_with("out/day=2024-03-04/part-"));
    let all =
        |options: &str| read(&sandbox, "(timestamp TIMESTAMP, value DOUBLE)", options, "SELECT * FROM s ORDER BY 1");
    assert_eq!(all("path = 'out/**/*.parquet'"), all(&format!("path = '{input}'")));
}

/// The sink's files are read by a second source, and written again, so kills strike a Parquet source too.
#[test]
fn kills_leave_each_row_in_the_files_once() {
    const ROWS: u64 = 2000;
    let script = "
        CREATE SOURCE numbers (n BIGINT) WITH (connector = 'file', path = 'in', format = 'json', follow = true);
        CREATE SINK first AS SELECT n, n % 7 AS bucket FROM numbers WITH (connector = 'file', path = 'mid',
          format = 'parquet', partition_by = 'bucket', roll_interval = '5 ms', file_size = '8 KB');
        CREATE SOURCE written (n BIGINT) WITH (connector = 'file', path = 'mid', format = 'parquet', poll_interval = '5 ms');
        CREATE SINK second FROM written WITH (connector = 'file', path = 'out', format = 'csv', roll_interval = '5 ms');";
    let (kills, mut random) = (setting("TINE_TEST_KILLS", 12), Rng::with_seed(setting("TINE_TEST_SEED", 1)));
    let (sandbox, mut rows) = (Sandbox::with(&[("in/.keep", ""), ("mid/.keep", ""), ("out/.tine/.keep", "")]), 0);
    let mut feed = || {
        sandbox
            .write(&format!("in/{rows}"), (rows..rows + ROWS).map(|n| format!("{{\"n\":{n}}}\n")).collect::<String>());
        rows += ROWS;
        rows
    };
    let written = || -> Vec<u64> {
        let files = std::fs::read_dir(sandbox.path("out")).unwrap().map(|file| file.unwrap().path());
        let text: String = files.filter(|it| it.is_file()).map(|it| std::fs::read_to_string(it).unwrap()).collect();
        text.lines().filter(|line| *line != "n").map(|line| line.parse().unwrap()).collect()
    };
    let await_rows = |rows| until("all rows are written", || written().len() as u64 >= rows);
    for _ in 0..kills {
        let (began, tine) = (Instant::now(), sandbox.start(script, &[]));
        await_rows(feed());
        let span = began.elapsed().min(std::time::Duration::from_secs(1));
        feed();
        std::thread::sleep(span.mul_f64(random.f64() * random.f64()));
        assert_eq!(tine.stop(libc::SIGKILL).status, None);
    }
    let (tine, rows) = (sandbox.start(script, &[]), feed());
    await_rows(rows);
    assert_ne!(tine.stop(libc::SIGTERM).status, Some(1));
    let mut written = written();
    written.sort_unstable();
    assert!(written.into_iter().eq(0..rows));
    assert_eq!(read(&sandbox, "(n BIGINT)", "path = 'mid/**/*.parquet'", "SELECT count(*) FROM s"), [rows.to_string()]);
    let files = [sandbox.files("mid"), sandbox.files("out")].concat();
    assert!(!files.iter().any(|(name, _)| name.ends_with(".staged")));
}
