use std::fs;

use super::sink::table;
use super::source::{numbers, totals};
use super::{Broker, await_rows, serve};
use crate::chaos::Chaos;
use crate::harness::{Sandbox, until};

const PIECE: i64 = 500;

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn each_message_counts_once_whichever_side_is_killed() {
    let (broker, sandbox) = (Broker::start(), Sandbox::new());
    broker.create("in", 3);
    let script = format!(
        "CREATE SOURCE t (n BIGINT) WITH ({});
         CREATE SINK copies FROM t WITH ({}, format = 'text');
         CREATE SINK totals AS SELECT count(*) AS c, sum(n) AS s, max(n) AS m FROM t WITH ({});",
        broker.options("in"),
        broker.options("copies"),
        broker.options("totals").replace("'kafka'", "'upsert-kafka'")
    );
    let (writer, end_of) = (broker.writer(None), |piece: usize| (piece as i64 + 1) * PIECE);
    let (pieces, _tine) = Chaos {
        kills: 6,
        start: &mut || sandbox.start(&script, &[]),
        crash: &mut || broker.daemon.restart(),
        feed: &mut |piece| writer.send("in", piece as i32 % 3, numbers(end_of(piece) - PIECE..end_of(piece))),
        await_piece: &mut |_, piece| until("a piece is copied", || broker.read("copies").len() as i64 >= end_of(piece)),
    }
    .run();
    let count = end_of(pieces - 1);
    let expected = format!(r#"{{"c":{count},"s":{},"m":{}}}"#, count * (count - 1) / 2, count - 1);
    until("the totals are right", || table(broker.read("totals")) == [expected.clone()]);
    let mut copies: Vec<i64> = broker.read("copies").into_iter().map(|(_, it)| it.unwrap().parse().unwrap()).collect();
    copies.sort();
    assert!(copies.into_iter().eq(0..count));
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn an_outage_shows_and_passes_but_a_log_that_was_cut_back_is_an_error() {
    let (broker, live, finite) = (Broker::start(), Sandbox::new(), Sandbox::new());
    for topic in ["kept", "cut"] {
        broker.create(topic, 1);
        broker.send(topic, 0, numbers([3, 8]));
    }
    let script = totals(&broker.options("cut"));
    assert_eq!(finite.run(&script).rows(), ["2,11"]);
    let kept = broker.options("kept");
    let view = "CREATE MATERIALIZED VIEW v AS SELECT count(*) AS c, sum(n) AS s, max(n) AS m FROM t;";
    let server = serve(&live, &format!("CREATE SOURCE t (n INT) WITH ({kept}); {view} FLUSH;"));
    let is_retrying = || {
        let (_, metrics) = server.admin("GET /metrics", &[], "");
        metrics.lines().any(|line| line.contains("component_retrying{") && line.ends_with(" 1.0"))
    };

    broker.daemon.kill();
    until("the outage shows", is_retrying);
    // As when a broker loses its page cache.
    fs::write(broker.folder.path("data/cut-0/00000000000000000000.log"), "").unwrap();
    broker.daemon.restart();
    broker.send("kept", 0, numbers([1]));
    await_rows(&live, "SELECT * FROM v", &["3,12,8"]);
    assert!(!is_retrying());

    finite.run(&script).fails(&["was truncated: it ends at offset 0, but was read up to 2"]);
    broker.send("cut", 0, numbers([5, 6, 7]));
    finite.run(&script).fails(&["was truncated and written again"]);
}
