//! `tine serve`: DRPC over HTTP, and all that stands around it.

mod access;
mod ingest;
mod limits;
mod subscriptions;
mod supervision;
mod thrift;

use serde_json::Value;

use crate::harness::{COUNTS, Sandbox, Server, until};

const FUNCTIONS: &str = "
    CREATE TABLE scores (name TEXT PRIMARY KEY, points INT);
    CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, sum(points) AS points FROM scores;
    CREATE DRPC points AS SELECT points FROM scores WHERE name = $args;
    CREATE DRPC slow(k INT) AS
      SELECT count(*) FROM scores a, scores b, scores c WHERE a.points + b.points + c.points = $k;
    CREATE DRPC echo AS SELECT $args;
    CREATE DRPC share(k INT, label TEXT) AS SELECT 100 / $k, $label;
    CREATE DRPC nothing AS SELECT 1 WHERE $args = 'never';";

fn functions() -> (Sandbox, Server) {
    functions_with(&[])
}

fn functions_with(variables: &[(&str, &str)]) -> (Sandbox, Server) {
    let sandbox = Sandbox::with(&[("job.sql", FUNCTIONS)]);
    let server = Server::start_with(&sandbox, &["job.sql"], variables);
    (sandbox, server)
}

/// Gives `slow` more work than any test lasts.
fn make_slow(server: &Server) {
    let scores: String =
        (0..5000).map(|number| format!("{{\"name\": \"n{number}\", \"points\": {number}}}\n")).collect();
    server.json("POST /ingest/scores", &scores);
}

/// The text of each line that a query of the logs finds.
fn logged(server: &Server, query: &str) -> Vec<String> {
    let answer = server.json(&format!("GET /api/v1/logs?{query}"), "");
    answer["lines"].as_array().unwrap().iter().map(|line| line["text"].as_str().unwrap().into()).collect()
}

#[test]
fn arguments_come_from_the_path_the_body_or_the_query() {
    let (_sandbox, server) = functions();
    assert_eq!(server.get("/health"), "ok\n");
    assert_eq!(server.get("/drpc/echo/a/b%20%EC%83%88+%22"), r#"[["a/b 새+\""]]"#);
    assert_eq!(server.get("/drpc/echo"), r#"[[""]]"#);
    assert_eq!(server.send("POST /drpc/echo", &[], "a%20b\n"), (200, r#"[["a%20b\n"]]"#.into()));
    assert_eq!(server.get("/drpc/nothing/x"), "[]");
    assert_eq!(server.get("/drpc/share/4%20one%20%20two"), r#"[[25,"one  two"]]"#);
    assert_eq!(server.get("/drpc/share?label=one+two&k=5&topology=job"), r#"[[20,"one two"]]"#);
}

#[test]
fn failures_have_storms_bodies_and_spoil_no_later_call() {
    let (_sandbox, server) = functions();
    for (path, status, word) in [
        ("/drpc/ecko/x", 404, "echo"),
        ("/drpc/echo/x?topology=absent", 404, "absent"),
        ("/drpc/share/0%20x", 400, "zero"),
        ("/drpc/share/four%20x", 400, "parameter k"),
        ("/drpc/share/4", 400, "takes 2"),
        ("/drpc/share?k=1&lable=x", 400, "label"),
        ("/drpc/echo/%FF", 400, "UTF-8"),
        ("/drpc/echo?args=%FF", 400, "UTF-8"),
    ] {
        let (given, body) = server.send(&format!("GET {path}"), &[], "");
        let body: Value = serde_json::from_str(&body).unwrap();
        assert_eq!((given, body["error"].as_str()), (status, Some("FAILED_REQUEST")), "{path}: {body}");
        assert!(body["errorMessage"].as_str().unwrap().contains(word), "{path}: {body}");
    }
    assert_eq!(server.get("/drpc/share/50%20x"), r#"[[2,"x"]]"#);
}

#[test]
fn arguments_are_values_and_never_sql() {
    let (_sandbox, server) = functions();
    server.json("POST /ingest/scores", r#"{"name": "ann", "points": 1}"#);
    for text in ["' OR '1' = '1", "'; DROP TABLE scores CASCADE; --", "${env:HOME}", "$args", "\\"] {
        assert_eq!(server.send("POST /drpc/points", &[], text), (200, "[]".into()), "{text}");
        assert_eq!(server.send("POST /drpc/echo", &[], text), (200, serde_json::json!([[text]]).to_string()));
    }
    assert_eq!(server.get("/drpc/points/ann"), "[[1]]");
}

#[test]
fn a_port_in_use_is_an_error() {
    let (sandbox, server) = functions();
    sandbox.tine(&["serve", "--state", "other", "--http", &server.address]).fails(&["cannot listen", &server.address]);
    let serve = ["serve", "--state", "other", "--http", "127.0.0.1:0", "--thrift", "off", "--pg", &server.pg];
    sandbox.tine(&serve).fails(&["cannot listen", &server.pg, "--pg"]);
}

#[test]
fn a_listener_can_be_off() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &["--pg", "off", "--thrift", "off"]);
    assert_eq!([&server.pg, &server.thrift, &server.get("/health")], ["", "", "ok\n"]);
}

#[test]
fn every_topology_resumes_and_one_without_its_input_still_answers() {
    let sandbox = Sandbox::with(&[("in/log", "a\n"), ("gone/log", "a a a\n")]);
    let script = format!("{COUNTS} CREATE DRPC n AS SELECT n FROM counts WHERE word = $args;");
    sandbox.run(&script).succeeds();
    sandbox.run_with(&script, &["--name", "other", "-p", "input=gone"]).succeeds();
    sandbox.append("in/log", "a\n");
    sandbox.remove("gone");
    let server = Server::start(&sandbox, &[]);
    assert!(server.messages.contains("other") && server.messages.contains("gone"), "{}", server.messages);
    until("the new line is counted", || server.get("/drpc/n/a?topology=job") == "[[2]]");
    assert_eq!(server.get("/drpc/n/a?topology=other"), "[[3]]");
    assert_eq!(server.send("GET /drpc/n/a", &[], "").0, 400);
    server.process.stop(libc::SIGTERM).succeeds();
}

#[test]
fn a_reader_never_sees_two_views_at_different_txids() {
    let script = format!(
        "SET batch_time_ms = 0; {}
         CREATE MATERIALIZED VIEW seen AS SELECT count(*) AS n FROM lines;
         CREATE MATERIALIZED VIEW total AS SELECT coalesce(sum(n), 0) AS n FROM counts;
         CREATE DRPC views AS
           SELECT seen.n * 3, total.n, (SELECT coalesce(sum(n), 0) FROM counts) FROM seen, total;",
        COUNTS.replace("format", "poll_interval = '1 ms', format")
    );
    let sandbox = Sandbox::with(&[("in/log", ""), ("job.sql", &script)]);
    let server = Server::start(&sandbox, &["job.sql", "--workers", "3"]);
    let words_seen = || {
        let [[lines, total, counts]]: [[usize; 3]; 1] = serde_json::from_str(&server.get("/drpc/views")).unwrap();
        assert_eq!((lines, total), (counts, counts));
        counts
    };
    // Input keeps coming until the reader has met many different txids.
    let (mut written, mut last, mut txids) = (0, 0, 0);
    until("the reader has seen 60 txids", || {
        sandbox.append("in/log", format!("a w{} w{written}\n", written % 7));
        written += 3;
        let now = words_seen();
        assert!((last..=written).contains(&now));
        (txids, last) = (txids + usize::from(now > last), now);
        txids == 60
    });
    until("all is counted", || words_seen() == written);
}
