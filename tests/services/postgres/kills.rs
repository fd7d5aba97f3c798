use std::io::{Read, copy};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::spawn;

use super::server::{PASSWORD, await_rows, rows};
use super::{AT, Postgres, Tine};
use crate::chaos::Chaos;
use crate::harness::until;

const LINES: usize = 500;

/// A port that leads to `port`. Each connection falls silent after `bytes` have come back.
fn stalling_relay(port: u16, bytes: u64) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own = listener.local_addr().unwrap().port();
    spawn(move || {
        for near in listener.incoming().flatten() {
            let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
            let (mut from, mut to) = (far.try_clone().unwrap().take(bytes), near.try_clone().unwrap());
            spawn(move || copy(&mut from, &mut to));
            spawn(move || (copy(&mut &near, &mut &far), far.shutdown(Shutdown::Both)));
        }
    });
    own
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn both_sides_end_exactly_right_and_no_transaction_is_seen_in_part() {
    let postgres = Postgres::start();
    postgres.run(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int, piece int);
         INSERT INTO accounts SELECT i, 100, -1 FROM generate_series(1, 1000) i",
    );
    let tine = Tine::of(&postgres);
    tine.sandbox.write("in.txt", "");
    let script = format!(
        "CREATE TABLE accounts (id INT PRIMARY KEY, balance INT, piece INT) WITH ({AT});
         CREATE SINK copied FROM accounts WITH ({AT});
         CREATE SOURCE lines (line TEXT) WITH (connector = 'file', path = 'in.txt', follow = true);
         CREATE SINK appended FROM lines WITH ({AT});
         CREATE SINK counted AS SELECT count(*) AS n FROM lines WITH ({AT});"
    );
    let chaos = Chaos {
        kills: 9,
        start: &mut || tine.start(&script, &[]),
        crash: &mut || postgres.restart(),
        feed: &mut |piece| {
            postgres.run(&format!(
                "UPDATE accounts SET balance = balance + 7, piece = {piece} WHERE id % 1000 BETWEEN 0 AND 299;
                 UPDATE accounts SET id = id + 1000 WHERE id > 0 AND id % 10 = {piece} % 10;
                 DELETE FROM accounts WHERE id < 0; INSERT INTO accounts VALUES (-1 - {piece}, 0, {piece});
                 UPDATE accounts SET balance = balance - 7 WHERE id % 1000 >= 700"
            ));
            tine.sandbox.append("in.txt", (0..LINES).map(|at| format!("{}\n", piece * LINES + at)).collect::<String>());
        },
        await_piece: &mut |_, piece| {
            let mut client = postgres.client();
            until("the piece is copied", || {
                let found = rows(&mut client, "SELECT sum(balance), max(piece) FROM copied HAVING count(*) > 0");
                let Some(found) = found.unwrap_or_default().pop() else { return false };
                assert!(found.starts_with("100000,"), "{found}");
                found == format!("100000,{piece}")
            });
            await_rows(&mut client, "SELECT n FROM counted", &[&((piece + 1) * LINES).to_string()]);
            await_rows(&mut client, "SELECT max(line::int) FROM appended", &[&((piece + 1) * LINES - 1).to_string()]);
        },
    };
    let (pieces, _running) = chaos.run();
    assert_eq!(postgres.rows("SELECT * FROM copied ORDER BY id"), postgres.rows("SELECT * FROM accounts ORDER BY id"));
    let expected: Vec<_> = (0..pieces * LINES).map(|line| line.to_string()).collect();
    assert_eq!(postgres.rows("SELECT line FROM appended ORDER BY line::int"), expected);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn a_snapshot_that_was_cut_short_leaves_no_stale_row() {
    let postgres = Postgres::start();
    postgres.run(
        "CREATE TABLE t (id int PRIMARY KEY, v text);
         INSERT INTO t SELECT i, repeat('x', 1000) FROM generate_series(1, 4000) i",
    );
    let tine = Tine::of(&postgres);
    let script = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT) WITH ({AT});
         CREATE SINK seen AS SELECT count(*) AS n FROM t WITH ({AT});"
    );
    let url = postgres.url.replace(&postgres.port.to_string(), &stalling_relay(postgres.port, 3 << 20).to_string());
    let tine = Tine { url: &url, ..tine };
    let running = tine.start(&script, &[]);
    postgres.await_rows("SELECT n > 0 FROM seen", &["t"]);
    drop(running.stop(libc::SIGKILL));
    assert_eq!(postgres.rows("SELECT n < 4000 FROM seen"), ["t"]);
    postgres.run("DELETE FROM t WHERE id % 2000 <> 1; UPDATE t SET v = 'new'");
    assert_eq!(tine.query(&script, "SELECT * FROM t ORDER BY id").rows(), ["1,new", "2001,new"]);
    assert_eq!(postgres.rows("SELECT n, (SELECT count(*) FROM pg_replication_slots) FROM seen"), ["2,1"]);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn an_outage_is_shown_without_the_secret_and_passes() {
    let postgres = Postgres::start();
    postgres.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let tine = Tine::of(&postgres);
    let (server, mut client) = tine.serve(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY) WITH ({AT});
         CREATE TABLE own (id INT PRIMARY KEY); CREATE SINK copied FROM own WITH ({AT});"
    ));
    await_rows(&mut client, "SELECT * FROM t", &["1"]);
    postgres.kill();
    client.batch_execute("INSERT INTO own VALUES (7)").unwrap();
    let page = || server.json("GET /api/v1/topology/job", "").to_string();
    until("both show the outage", || page().matches(r#""error":"cannot reach PostgreSQL"#).count() >= 2);
    let shown = page() + &server.json("GET /api/v1/logs", "").to_string();
    postgres.restart();
    postgres.run("INSERT INTO t VALUES (2)");
    await_rows(&mut client, "SELECT * FROM t ORDER BY id", &["1", "2"]);
    postgres.await_rows("SELECT * FROM copied", &["7"]);
    until("the outage is over", || !page().contains("cannot reach"));
    let log = server.process.stop(libc::SIGTERM).stderr;
    for name in ["source t", "sink copied"] {
        assert!(log.contains(&format!("{name}: cannot reach PostgreSQL")), "{log}");
        assert!(log.contains(&format!("{name} is working again")), "{log}");
    }
    let state = tine.sandbox.files("state").into_iter().map(|(_, bytes)| String::from_utf8_lossy(&bytes).into_owned());
    assert!(!state.chain([shown, log]).any(|text| text.contains(PASSWORD)));
}
