//! `POST /ingest/TABLE`.

use serde_json::Value;

use super::{functions, logged};
use crate::harness::{Sandbox, Server, until};

const EVENTS: &str = "
    CREATE SOURCE lines (line TEXT) WITH (connector = 'http', format = 'text');
    CREATE MATERIALIZED VIEW counts AS SELECT line, count(*) AS n FROM lines GROUP BY line;
    CREATE DRPC n AS SELECT n FROM counts WHERE line = $args;";

#[test]
fn an_acknowledged_body_is_read_at_once_and_survives_a_kill() {
    let sandbox = Sandbox::with(&[("job.sql", EVENTS)]);
    let mut server = Server::start(&sandbox, &["job.sql"]);
    for count in 1..=30 {
        assert_eq!(server.json("POST /ingest/lines", "a\nb")["rows"], 2);
        if count % 10 == 0 {
            assert_eq!(server.process.stop(libc::SIGKILL).status, None);
            server = Server::start(&sandbox, &[]);
        }
        assert_eq!(server.get("/drpc/n/b"), format!("[[{count}]]"));
    }
}

#[test]
fn a_repeated_key_is_applied_once_even_after_a_kill() {
    let sandbox = Sandbox::with(&[("job.sql", EVENTS)]);
    let send = |server: &Server, key: &str, body| {
        server.admin("POST /ingest/lines", &[&format!("Idempotency-Key: {key}")], body)
    };
    let server = Server::start(&sandbox, &["job.sql"]);
    let first = send(&server, "one", "a\n");
    assert_eq!((first.0, &send(&server, "one", "a\n")), (200, &first));
    assert_eq!(server.process.stop(libc::SIGKILL).status, None);
    let server = Server::start(&sandbox, &[]);
    assert_eq!(send(&server, "one", "a\n"), first);
    assert_eq!([send(&server, "one", "a\na\n").0, send(&server, &"k".repeat(256), "a\n").0], [422, 400]);
    assert_eq!(server.get("/drpc/n/a"), "[[1]]");
    assert_eq!(send(&server, "two", "a\n").0, 200);
    assert_eq!(server.get("/drpc/n/a"), "[[2]]");
}

#[test]
fn the_content_type_gives_the_format_and_a_bad_record_spoils_no_other() {
    let (_sandbox, server) = functions();
    let send = |kind: &str, body| {
        let (status, answer) = server.admin("POST /ingest/scores", &[&format!("Content-Type: {kind}")], body);
        assert_eq!(status, 200, "{answer}");
        serde_json::from_str::<Value>(&answer).unwrap()
    };
    assert_eq!(send("text/csv; charset=UTF-8", "name,points\nann,1\n")["rows"], 1);
    let answer = send("application/x-ndjson", "{\"name\": \"bob\", \"points\": 2}\n{torn\n");
    assert_eq!([&answer["rows"], &answer["rejected"]], [1, 1], "{answer}");
    assert_eq!([server.get("/drpc/points/ann"), server.get("/drpc/points/bob")], ["[[1]]", "[[2]]"]);
    until("the reject is logged", || logged(&server, "topology=job&search=TORN").len() == 1);
}

#[test]
fn what_cannot_be_ingested_is_refused_by_name() {
    let (_sandbox, server) = functions();
    for (path, header, status, word) in [
        ("scorse", "Accept: */*", 404, "scorse"),
        ("total", "Accept: */*", 400, "total"),
        ("scores?topology=absent", "Accept: */*", 404, "absent"),
        ("scores?format=xml", "Accept: */*", 400, "xml"),
        ("scores", "Content-Type: image/png", 415, "image/png"),
        ("scores", "Content-Type: text/csv; charset=latin1", 415, "latin1"),
        ("scores", "Content-Encoding: gzip", 415, "Content-Encoding"),
    ] {
        let answer = server.admin(&format!("POST /ingest/{path}"), &[header], r#"{"name": "ann", "points": 1}"#);
        assert!(answer.0 == status && answer.1.contains(word), "{path} with {header}: {answer:?}");
    }
    assert_eq!(server.get("/drpc/points/ann"), "[]");
}
