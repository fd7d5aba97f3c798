//! `GET /subscribe/VIEW`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::{functions, functions_with};
use crate::harness::{Server, connect};

#[derive(Debug)]
struct Event {
    name: String,
    id: Option<u64>,
    data: Value,
}

fn subscribe(server: &Server, path: &str, last_id: Option<u64>) -> impl Iterator<Item = Event> + use<> {
    let resume = last_id.map_or(String::new(), |id| format!("Last-Event-ID: {id}\r\n"));
    let request = format!("GET /subscribe/{path} HTTP/1.0\r\nAuthorization: Bearer {}\r\n{resume}\r\n", server.token);
    let mut lines = BufReader::new(connect(&server.address, request)).lines().map(Result::unwrap);
    let head: Vec<String> = lines.by_ref().take_while(|line| !line.is_empty()).collect();
    assert!(head.contains(&"content-type: text/event-stream".into()), "{head:?} {:?}", lines.next());
    std::iter::from_fn(move || {
        let block = lines.by_ref().skip_while(|line| line.is_empty() || line.starts_with(':'));
        let block: Vec<String> = block.take_while(|line| !line.is_empty()).collect();
        let fields: HashMap<&str, &str> = block.iter().map(|line| line.split_once(": ").unwrap()).collect();
        Some(Event {
            name: fields.get("event")?.to_string(),
            id: fields.get("id").map(|id| id.parse().unwrap()),
            data: serde_json::from_str(fields["data"]).unwrap(),
        })
    })
}

fn score(server: &Server, name: &str, points: i64) -> u64 {
    server.json("POST /ingest/scores", &json!({ "name": name, "points": points }).to_string())["txid"].as_u64().unwrap()
}

#[test]
fn a_snapshot_comes_first_and_then_each_change() {
    let (_sandbox, server) = functions();
    let name = "ann\n\nevent: forged";
    score(&server, name, 1);
    let mut events = subscribe(&server, "scores", None);
    let row = |diff, points| json!({ "diff": diff, "row": { "name": name, "points": points } });
    let snapshot = events.next().unwrap();
    assert_eq!((&*snapshot.name, &snapshot.data["rows"]), ("snapshot", &json!([row(1, 1)])));
    let txid = score(&server, name, 5);
    let Event { name, id, data } = events.next().unwrap();
    assert_eq!((&*name, id, data), ("change", Some(txid), json!({ "txid": txid, "rows": [row(-1, 1), row(1, 5)] })));
    assert_eq!(server.admin("GET /subscribe/absent", &[], "").0, 404);
    assert_eq!(server.admin("GET /subscribe/scores?after=soon", &[], "").0, 400);
    server.process.stop(libc::SIGTERM).succeeds();
    assert_eq!(events.map(|event| event.data["error"].clone()).collect::<Vec<_>>(), ["SERVER_SHUTDOWN"]);
}

#[test]
fn a_subscriber_resumes_by_txid_across_a_kill() {
    let (sandbox, server) = functions();
    let seen = subscribe(&server, "total", None).next().unwrap().id;
    let first = score(&server, "ann", 1);
    assert_eq!(server.process.stop(libc::SIGKILL).status, None);
    let server = Server::start(&sandbox, &[]);
    let second = score(&server, "bob", 2);
    let missed = subscribe(&server, "total?after=0", seen).take(2).map(|event| (event.name, event.id.unwrap()));
    assert_eq!(missed.collect::<Vec<_>>(), [("change".into(), first), ("change".into(), second)]);
    let last = subscribe(&server, &format!("total?after={first}"), None).next().unwrap();
    assert_eq!(last.data["rows"][1], json!({ "diff": 1, "row": { "n": 2, "points": 3 } }));
}

#[test]
fn a_subscriber_that_stops_reading_holds_up_no_write_and_is_cut_off_with_a_txid() {
    let (_sandbox, server) = functions_with(&[("TINE_WRITE_TIMEOUT_MS", "600000")]);
    let (events, name) = (subscribe(&server, "scores", None), "x".repeat(2 << 20));
    // Each logs the old row and the new: in all, more than the log and the sockets hold together.
    let txids: Vec<u64> = (0..40).map(|points| score(&server, &name, points)).collect();
    let events: Vec<Event> = events.collect();
    let (last, before) = events.split_last().unwrap();
    let ids: Vec<u64> = before.iter().filter_map(|event| event.id).collect();
    assert_eq!(ids[1..], txids[..ids.len() - 1], "no change before the cut is missing");
    assert_eq!((&*last.name, last.data["txid"].as_u64()), ("lagged", ids.last().copied()));
    let mut points = Vec::new();
    for piece in subscribe(&server, "scores", ids.last().copied()) {
        assert_eq!((&*piece.name, piece.data["more"] == true), ("snapshot", piece.id.is_none()));
        points.extend(piece.data["rows"].as_array().unwrap().iter().map(|row| row["row"]["points"].clone()));
        if piece.id.is_some() {
            break;
        }
    }
    assert_eq!(points, [39]);
}
