//! Oversized, malformed, stalled and too many requests are refused, and the others are served.

use std::io::{Read, Write};
use std::sync::mpsc::{Receiver, channel};

use super::{functions_with, make_slow};
use crate::harness::{Server, connect, response, until};

#[track_caller]
fn assert_refused((status, body): (u16, String), expected: u16, word: &str) {
    assert!(status == expected && body.contains(word), "{status} {body}");
}

#[test]
fn oversized_and_malformed_requests_are_refused() {
    let (_sandbox, server) = functions_with(&[("TINE_INGEST_BYTES_MAX", "1000"), ("TINE_BODY_BYTES_MAX", "100")]);
    let raw = |text: &str| response(connect(&server.address, text));
    assert_refused(server.send("POST /drpc/echo", &[], &"x".repeat(4 << 20)), 413, "1048576 bytes");
    assert_refused(server.admin("POST /ingest/scores", &[], &" ".repeat(1001)), 413, "1000 bytes");
    assert_refused(server.admin("POST /sql", &[], &" ".repeat(101)), 413, "100 bytes");
    let chunked = "POST /drpc/echo HTTP/1.1\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n";
    assert_refused(raw(&format!("{chunked}{}", format!("400\r\n{:1024}\r\n", "").repeat(1025))), 413, "1048576 bytes");
    assert_refused(raw(&format!("{chunked}many\r\n")), 400, "malformed");
    assert_eq!(server.send("GET /health", &[&format!("Long: {}", "x".repeat(1 << 20))], "").0, 431);
    assert_eq!(raw("not\0http\r\n\r\n").0, 400);
    assert_eq!(server.send("POST /drpc/echo", &[], &"x".repeat(1 << 20)).0, 200);
}

#[test]
fn stalled_requests_time_out_but_an_idle_connection_does_not() {
    let (_sandbox, server) = functions_with(&[("TINE_READ_TIMEOUT_MS", "2000")]);
    let mut idle = connect(&server.address, "GET /health HTTP/1.1\r\n\r\n");
    let mut answer = Vec::new();
    while !answer.ends_with(b"ok\n") {
        answer.push(0);
        idle.read_exact(answer.last_chunk_mut::<1>().unwrap()).unwrap();
    }
    let mut silent = connect(&server.address, "");
    let in_head = connect(&server.address, "GET /drpc/echo HTTP/1.1\r\nHo");
    let in_body = connect(&server.address, "POST /drpc/echo HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf");
    assert_eq!(server.get("/drpc/echo/x"), r#"[["x"]]"#);
    assert_refused(response(in_head), 408, "headers");
    assert_refused(response(in_body), 408, "body");
    assert_eq!(silent.read(&mut [0]).unwrap(), 0);
    idle.write_all(b"GET /drpc/echo/again HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
    assert_eq!(response(idle), (200, r#"[["again"]]"#.into()));
}

#[test]
fn connections_beyond_the_cap_are_told_so() {
    let (_sandbox, server) = functions_with(&[("TINE_CONNECTIONS_MAX", "2"), ("TINE_READ_TIMEOUT_MS", "600000")]);
    let [mut first, _second] = [(); 2].map(|()| connect(&server.address, ""));
    assert_refused(server.send("GET /health", &[], ""), 429, "2 connections");
    first.write_all(b"GET /health HTTP/1.0\r\n\r\n").unwrap();
    assert_eq!(response(first).0, 200);
    until("there is room again", || server.send("GET /health", &[], "").0 == 200);
}

#[test]
fn a_client_that_never_reads_loses_its_connection() {
    let (_sandbox, server) = functions_with(&[("TINE_WRITE_TIMEOUT_MS", "200")]);
    let request = format!("POST /drpc/echo HTTP/1.1\r\nContent-Length: 500000\r\n\r\n{}", "x".repeat(500_000));
    let mut deaf = connect(&server.address, "");
    deaf.set_write_timeout(Some(crate::harness::PATIENCE)).unwrap();
    let error = std::iter::repeat_with(|| deaf.write_all(request.as_bytes())).find_map(Result::err).unwrap();
    assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(server.get("/health"), "ok\n");
}

#[test]
fn bodies_in_memory_are_bounded() {
    let (_sandbox, server) = functions_with(&[("TINE_BUFFERED_BYTES_MAX", "1000"), ("TINE_READ_TIMEOUT_MS", "600000")]);
    let head = format!("POST /ingest/scores HTTP/1.0\r\nAuthorization: Bearer {}\r\nContent-Length: 900", server.token);
    let unfinished = format!("{head}\r\n\r\n{:600}", "");
    assert_refused(answers(&server, &unfinished).recv().unwrap(), 429, "1000 bytes");
    assert_eq!(server.json("POST /ingest/scores", r#"{"name": "ann"}"#)["rows"], 1);
}

/// Sends a request twice at once, and gives the answers as they come.
fn answers(server: &Server, request: &str) -> Receiver<(u16, String)> {
    let (sender, receiver) = channel();
    for sender in [sender.clone(), sender] {
        let stream = connect(&server.address, request);
        std::thread::spawn(move || stream.peek(&mut [0]).is_ok_and(|n| n > 0) && sender.send(response(stream)).is_ok());
    }
    receiver
}

#[test]
fn a_slow_call_holds_up_no_look_up_and_hears_of_the_shutdown() {
    let (_sandbox, server) = functions_with(&[("TINE_REQUESTS_MAX", "2"), ("TINE_CALL_TIMEOUT_MS", "600000")]);
    make_slow(&server);
    let slow = answers(&server, "GET /drpc/slow/7 HTTP/1.0\r\n\r\n");
    assert_refused(slow.recv().unwrap(), 429, "1 calls of slow");
    assert_eq!(server.get("/drpc/points/n7"), "[[7]]");
    assert_eq!(server.get("/health"), "ok\n");
    server.process.stop(libc::SIGTERM).succeeds();
    assert_eq!(
        slow.recv().unwrap(),
        (503, r#"{"error":"SERVER_SHUTDOWN","errorMessage":"Server Shutting Down"}"#.into())
    );
}

#[test]
fn a_call_that_takes_too_long_times_out_and_frees_its_place() {
    let (_sandbox, server) = functions_with(&[("TINE_REQUESTS_MAX", "1"), ("TINE_CALL_TIMEOUT_MS", "200")]);
    make_slow(&server);
    assert_eq!(
        server.send("GET /drpc/slow/7", &[], ""),
        (504, r#"{"error":"SERVER_TIMEOUT","errorMessage":"Timed Out"}"#.into())
    );
    until("its work has ended", || server.admin("GET /api/v1/logs", &[], "").0 == 200);
}

#[test]
fn requests_beyond_the_cap_are_told_so() {
    let (_sandbox, server) = functions_with(&[("TINE_REQUESTS_MAX", "1"), ("TINE_CALL_TIMEOUT_MS", "600000")]);
    make_slow(&server);
    // Once one of the two is refused, the other has the only place.
    assert_eq!(answers(&server, "GET /drpc/slow/7 HTTP/1.0\r\n\r\n").recv().unwrap().0, 429);
    assert_refused(server.admin("GET /api/v1/logs", &[], ""), 429, "1 requests");
    assert_eq!(server.get("/health"), "ok\n");
}
