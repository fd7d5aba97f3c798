mod server;

use crate::chaos::Chaos;
use crate::harness::{Sandbox, example, until};
use server::PASSWORD;
pub use server::Redis;

fn source(redis: &Redis, more: &str) -> String {
    format!(
        "CREATE SOURCE s (n INT) WITH (connector = 'redis', url = '{}', stream = 'in' {more});
         CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM s;",
        redis.url
    )
}

fn sink(redis: &Redis, query: &str, more: &str) -> String {
    format!("CREATE SINK out AS {query} WITH (connector = 'redis', url = '{}' {more});", redis.url)
}

/// One field of each of the sink's hashes, as `name=value`.
fn column(redis: &Redis, field: &str) -> Vec<String> {
    redis.hashes("out:").iter().map(|(name, hash)| format!("{name}={}", hash.get(field).map_or("", |it| it))).collect()
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn the_example_keeps_scores_in_hashes() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    redis.run("XADD plays * player ann points 3; XADD plays * player bo points 1; XADD plays * Player ann points 4");
    let script = std::fs::read_to_string(example("connectors/redis.sql")).unwrap();
    sandbox.catch_up_with(&[("REDIS_URL", &redis.url)], &script).succeeds();
    assert_eq!(redis.ask::<Vec<String>>("HMGET score:ann player points plays"), ["ann", "7", "2"]);
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn a_stream_resumes_and_is_replayed_for_a_new_view() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    let script = source(&redis, "");
    // What went before the source was made is no loss.
    redis.run("XADD in 1-1 n 100; XADD in 2-1 n 1; XADD in 3-1 n 100; XADD in 4-1 n 2; XTRIM in MAXLEN 3; XDEL in 3-1");
    sandbox.catch_up(&script).succeeds();
    redis.run(&"XADD in * n 1;".repeat(500));
    let script = script + "CREATE MATERIALIZED VIEW most AS SELECT count(*), max(n) FROM s;";
    sandbox.catch_up(&script).succeeds();
    assert_eq!([sandbox.query("SELECT * FROM total"), sandbox.query("SELECT * FROM most")], [["502,503"], ["502,2"]]);

    // Nor is what goes once it has been read, until a new view needs it.
    redis.run("XTRIM in MAXLEN 0; XADD in * n 5");
    sandbox
        .catch_up(&format!("{script} CREATE MATERIALIZED VIEW late AS SELECT min(n) FROM s;"))
        .fails(&["has lost entries", "backfill = false"]);
    sandbox.catch_up(&script).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM total"), ["503,508"]);

    let (sandbox, script) = (Sandbox::new(), source(&redis, ", start = 'latest'"));
    sandbox.catch_up(&script).succeeds();
    redis.run("XADD in * n 9");
    sandbox.catch_up(&script).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM total"), ["1,9"]);
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn history_that_is_lost_is_an_error() {
    let (redis, three) = (Redis::start(), "XADD in 7-1 n 1; XADD in 8-1 n 1; XADD in 9-1 n 1");
    for (mishap, complaint) in [
        (format!("{three}; XTRIM in MAXLEN 2"), "has lost entries after 2-1"),
        (format!("{three}; XTRIM in MAXLEN 0"), "has lost entries"),
        (format!("{three}; XDEL in 8-1"), "has lost entries"),
        (format!("{three}; XDEL in 9-1"), "has lost entries"),
        ("DEL in".into(), "made anew"),
        (format!("DEL in; {three}"), "made anew"),
        (format!("DEL in; XADD in 1-1 n 5; XADD in 2-1 n 6; {three}"), "made anew"),
        (format!("DEL in; XADD in 1-1 n 5; XADD in 1-2 n 6; {three}"), "made anew"),
        ("DEL in; SET in text".into(), "WRONGTYPE"),
    ] {
        let (sandbox, script) = (Sandbox::new(), source(&redis, ""));
        redis.run("DEL in; XADD in 1-1 n 1; XADD in 2-1 n 2");
        sandbox.catch_up(&script).succeeds();
        redis.run(&mishap);
        sandbox.catch_up(&script).fails(&[complaint]);
        assert_eq!(sandbox.query("SELECT * FROM total"), ["2,3"], "{mishap}");
    }
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn a_bad_entry_is_rejected_alone() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    redis.run(r#"XADD in 1-1 data {"n":2}; XADD in 2-1 data {"n":5; XADD in 3-1 other 1; XADD in 4-1 data {"n":9}"#);
    _ = sandbox.catch_up(&source(&redis, ", field = 'data', format = 'json'")).exits(3, &[]);
    assert_eq!(sandbox.query("SELECT * FROM total"), ["2,11"]);
    let rejects = sandbox.query("SELECT position, reason FROM tine_rejects ORDER BY 1");
    assert!(rejects[0].starts_with("2-1") && rejects[1].contains("has no field 'data'"), "{rejects:?}");
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn columns_that_are_left_out_are_the_fields() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    redis.run("XADD in 5000-1 a x; XADD in 6000-1 b y");
    let options = format!("WITH (connector = 'redis', url = '{}', stream = 'in');", redis.url);
    let metadata = "id TEXT METADATA, at TIMESTAMP METADATA FROM 'timestamp'";
    let script = format!(
        "CREATE SOURCE s {options} CREATE MATERIALIZED VIEW v AS SELECT * FROM s;
         CREATE SOURCE t (a TEXT, {metadata}) {options} CREATE MATERIALIZED VIEW w AS SELECT * FROM t;"
    );
    sandbox.catch_up(&script).succeeds();
    assert_eq!(sandbox.query("SELECT a, b FROM v ORDER BY a"), ["x,", ",y"]);
    assert_eq!(sandbox.query("SELECT * FROM w WHERE a = 'x'"), ["x,5000-1,1970-01-01 00:00:05"]);
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn hashes_may_have_another_key_than_the_query() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    let table = "CREATE TABLE seat (person TEXT PRIMARY KEY, chair INT); INSERT INTO seat VALUES ('a', 1), ('b', 2);";
    let mut script = format!("{table} {}", sink(&redis, "SELECT chair, person FROM seat", ", primary_key = 'chair'"));
    for (change, expected) in [
        ("", ["1=a", "2=b"]),
        ("UPDATE seat SET chair = 3 - chair;", ["1=b", "2=a"]),
        ("UPDATE seat SET chair = 3 WHERE person = 'a';", ["1=b", "3=a"]),
    ] {
        script += change;
        sandbox.run(&script).succeeds();
        assert_eq!(column(&redis, "person"), expected);
    }
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn different_keys_name_different_hashes_and_null_leaves_no_field() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    redis.run("SET out::x not-a-hash");
    let script = format!(
        r"CREATE TABLE t (a TEXT, b TEXT, n INT);
          INSERT INTO t VALUES ('p:q', 'r', 1), ('p', 'q:r', 2), (NULL, 'x', 3), ('\N', 'x', 4), ('', 'x', 5), (NULL, NULL, 6);
          {} UPDATE t SET n = NULL WHERE n IN (2, 6);",
        sink(&redis, "SELECT a, b, max(n) AS n FROM t GROUP BY a, b", "")
    );
    sandbox.run(&script).succeeds();
    assert_eq!(column(&redis, "n"), [":x=5", r"\N:\N=", r"\N:x=3", r"\\N:x=4", "p:q:r=", r"p\:q:r=1"]);
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn a_command_that_fails_in_the_transaction_loses_no_row() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    sandbox.write("in.csv", "n\n1\n");
    let table = "CREATE SOURCE t (n INT) WITH (connector = 'file', path = 'in.csv');";
    let script = format!("{table} {}", sink(&redis, "SELECT n FROM t", ", stream = 'out', maxlen = 100"));
    redis.run("SET out not-a-stream");
    sandbox.run(&script).fails(&["WRONGTYPE"]);
    redis.run("DEL out; CONFIG SET maxmemory 1");
    let mut tine = sandbox.start(&script, &[]);
    assert!(tine.stderr.any(|line| line.contains("OOM") && line.contains("trying again")));
    redis.run("CONFIG SET maxmemory 0");
    tine.finish().succeeds();
    assert_eq!(redis.stream("out", "n"), ["1"]);

    redis.run("FLUSHALL");
    sandbox.append("in.csv", "2\n");
    sandbox.run(&script).fails(&["the far side has lost"]);
    let retracting = sink(&redis, "SELECT count(*) FROM t", ", stream = 'out'");
    sandbox.run(&format!("{table} {retracting}")).fails(&["can only add", "debezium-json"]);
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn the_password_and_the_certificate_are_checked() {
    let mut redis = Redis::start();
    redis.run("XADD in * n 4");
    let ca_file = format!(", ca_file = '{}'", redis.folder.path("ca.pem").display());
    Sandbox::new().catch_up(&source(&redis, &ca_file)).fails(&["'ca_file' does not apply"]);
    redis.url = redis.tls_url.clone();
    let sandbox = Sandbox::new();
    sandbox.catch_up(&source(&redis, &ca_file)).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM total"), ["1,4"]);
    Sandbox::new().catch_up(&source(&redis, "")).fails(&["certificate", "ca_file"]);

    redis.url = redis.url.replace(PASSWORD, "${env:PASSWORD}");
    sandbox.write("wrong.sql", source(&redis, &ca_file));
    let ended = sandbox.tine_with(&[("PASSWORD", "guess-91")], &["run", "wrong.sql"]);
    ended.fails(&["WRONGPASS"]);
    assert!(!ended.stderr.contains("guess-91"), "{ended:?}");
}

#[test]
#[ignore = "needs Redis; run tests/services/run"]
fn kills_of_either_side_leave_exactly_the_right_rows() {
    const PIECE: usize = 300;
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    let script = format!(
        "CREATE SOURCE s (n INT) WITH (connector = 'redis', url = '{0}', stream = 'in');
         CREATE SINK copy FROM s WITH (connector = 'redis', url = '{0}', stream = 'copy');
         CREATE SINK progress AS SELECT count(*) AS n FROM s WITH (connector = 'redis', url = '{0}');
         {1}",
        redis.url,
        // Groups come and go, so there are deletes.
        sink(&redis, "SELECT n % 7 AS k, count(*) AS n FROM s GROUP BY 1 HAVING count(*) % 2 = 1", "")
    );
    let (pieces, tine) = Chaos {
        kills: 15,
        start: &mut || sandbox.start(&script, &[]),
        crash: &mut || redis.daemon.restart(),
        feed: &mut |piece| {
            redis.run(&(piece * PIECE..).take(PIECE).map(|n| format!("XADD in * n {n};")).collect::<String>())
        },
        await_piece: &mut |_, piece| {
            until("it is counted", || redis.ask::<Option<usize>>("HGET progress n") >= Some((piece + 1) * PIECE))
        },
    }
    .run();
    _ = tine.stop(libc::SIGKILL);
    sandbox.catch_up(&script).succeeds();
    let mut copied: Vec<usize> = redis.stream("copy", "n").iter().map(|n| n.parse().unwrap()).collect();
    copied.sort();
    assert!(copied.iter().copied().eq(0..pieces * PIECE), "{} rows of {pieces} pieces", copied.len());
    let counts = (0..7).map(|k| (k, copied.iter().filter(|n| *n % 7 == k).count())).filter(|(_, n)| n % 2 == 1);
    assert_eq!(column(&redis, "n"), counts.map(|(k, n)| format!("{k}={n}")).collect::<Vec<_>>());
}
