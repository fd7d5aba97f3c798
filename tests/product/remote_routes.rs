//! `/sql`, and Storm's actions over HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::harness::{PATIENCE, Sandbox, Server, until};

/// Over a hundred thousand million combinations: it ends only if it is stopped.
pub const ENDLESS: &str = "SELECT count(*) FROM d a, d b, d c, d e WHERE (a.n + b.n + c.n + e.n) % 7 = 0;";
pub const DIGITS: &str = "CREATE TABLE d (n BIGINT); INSERT INTO d SELECT * FROM unnest(range(0, 600));";

fn rows(server: &Server, sql: &str) -> Value {
    server.json("POST /sql", sql)["results"][0]["rows"].take()
}

fn post(client: &mut TcpStream, server: &Server, path: &str, body: &str) {
    let head = format!("POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}", server.token);
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes()).unwrap();
}

#[track_caller]
fn refused(server: &Server, request: &str, body: &str, status: u16, words: &str) {
    let answer = server.admin(request, &[], body);
    let message = serde_json::from_str::<Value>(&answer.1).unwrap_or_default()["errorMessage"].to_string();
    assert!(answer.0 == status && message.contains(words), "{answer:?}");
}

#[test]
fn sql_gives_a_result_for_each_statement() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let sql =
        "CREATE TABLE t (k TEXT, n INT); INSERT INTO t VALUES ('a\"', 1), ('b', NULL); SELECT * FROM t; EXPLAIN t";
    let answer = server.json("POST /sql", sql);
    let columns = json!([{"name": "k", "type": "TEXT"}, {"name": "n", "type": "INT"}]);
    assert_eq!(answer["results"][0], json!({"written": 2}));
    assert_eq!(answer["results"][1], json!({"columns": columns, "rows": [["a\"", 1], ["b", null]]}));
    assert!(answer["results"][2]["plan"][0].is_string() && answer["txid"].as_u64() > Some(0), "{answer}");
    let cut = server.json("POST /sql?limit=1", "SELECT * FROM t; SELECT * FROM t WHERE n = 1");
    assert_eq!(cut["results"][0], json!({"columns": columns, "rows": [["a\"", 1]], "truncated": true}));
    assert_eq!(cut["results"][1]["truncated"], Value::Null);
    assert_eq!(server.json("POST /sql", "")["results"], json!([]));
    assert!(server.json("POST /sql", "SELECT ln(n / 2) FROM t")["remarks"][0]["warning"].is_string());

    refused(&server, "POST /sql", "SELECT m FROM t", 400, "query:1:8");
    refused(&server, "POST /sql", "SUBSCRIBE TO t", 400, "/subscribe/");
    refused(&server, "POST /sql", r#"{"slq": "SELECT 1"}"#, 400, "slq");
    refused(&server, "POST /sql?limit=x", "SELECT 1", 400, "limit");
    refused(&server, "POST /sql?topology=nowhere", "SELECT 1", 404, "nowhere");
}

#[test]
fn parameters_are_values_and_a_transaction_is_all_or_nothing() {
    let sandbox = Sandbox::with(&[("job.sql", "CREATE TABLE t (k TEXT PRIMARY KEY, n INT);")]);
    let server = Server::start(&sandbox, &["job.sql"]);
    let sql = "BEGIN; INSERT INTO t VALUES ($1, $2); INSERT INTO t VALUES ('z', $3); COMMIT";
    server.json("POST /sql", &json!({"sql": sql, "params": ["'); DROP TABLE t; --${x}", 5, null]}).to_string());
    refused(&server, "POST /sql", "BEGIN; DELETE FROM t; SELECT 1 / count(*) FROM t; COMMIT", 400, "zero");
    refused(&server, "POST /sql", "BEGIN; DELETE FROM t", 400, "rolled back");
    refused(&server, "POST /sql", r#"{"sql": "DELETE FROM t WHERE n = $2", "params": [5]}"#, 400, "take 2 arguments");
    refused(&server, "POST /sql", r#"{"sql": "DELETE FROM t", "params": [5]}"#, 400, "take 0 arguments");
    assert_eq!(rows(&server, "SELECT * FROM t"), json!([["'); DROP TABLE t; --${x}", 5], ["z", null]]));
    assert_eq!(rows(&server, r#"{"sql": "SELECT n FROM t WHERE n > $1", "params": [4]}"#), json!([[5]]));
}

#[test]
fn a_large_answer_is_streamed_and_never_passes_for_whole_if_it_fails() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    server.json("POST /sql", DIGITS);
    let large = "SELECT a.n, b.n AS m FROM d a, d b";
    assert_eq!(rows(&server, large).as_array().unwrap().len(), 360_000);
    let (mut client, mut answer) = (TcpStream::connect(&server.address).unwrap(), String::new());
    post(&mut client, &server, "/sql", &format!("{large}; SELECT 1 / min(n) FROM d"));
    client.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 200") && answer.contains("transfer-encoding: chunked"));
    assert!(!answer.ends_with("\r\n0\r\n\r\n"), "the body has a proper end");
}

#[test]
fn a_query_stops_at_its_timeout_or_when_its_client_goes() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &["--query-timeout-ms", "3600000"]);
    server.json("POST /sql", DIGITS);
    refused(&server, "POST /sql?timeout_ms=50", ENDLESS, 504, "time limit");

    let is_running = || server.admin("POST /sql?session=s", &[], "").0 == 409;
    // Each client leaves at the end of its try. A try fails if the question had the session just then.
    until("the query runs", || {
        let mut client = TcpStream::connect(&server.address).unwrap();
        post(&mut client, &server, "/sql?session=s", ENDLESS);
        (0..50).any(|_| is_running())
    });
    until("the query stops", || !is_running());
}

#[test]
fn actions_have_storms_paths_and_answers() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox, &[]);
    let rebalance = r#"{"rebalanceOptions": {"numWorkers": 2, "executors": {"t": 1}}, "callback": "f"}"#;
    for (path, body) in [
        ("submit", "CREATE TABLE t (n INT)"),
        ("deactivate", ""),
        ("activate", ""),
        ("rebalance/0", rebalance),
        ("kill/30", ""),
    ] {
        let answer = server.json(&format!("POST /api/v1/topology/my%20job/{path}"), body);
        let fields = ["topologyOperation", "topologyId", "status"].map(|field| answer[field].as_str().unwrap());
        assert_eq!(fields, [path.split('/').next().unwrap(), "my job", "success"]);
    }
    refused(&server, "POST /sql?topology=my%20job", "INSERT INTO t VALUES (1)", 404, "killed");
    refused(&server, "POST /api/v1/topology/other/activate", "", 404, "other");
    refused(&server, "POST /api/v1/topology/other/submit", " ", 400, "empty");
    refused(&server, "POST /api/v1/topology/tine/kill/soon", "", 400, "soon");
    refused(&server, "POST /api/v1/topology/tine/rebalance/0", r#"{"numWorkers": 2}"#, 400, "numWorkers");
}
