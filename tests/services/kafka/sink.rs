use std::collections::BTreeMap;

use rdkafka::producer::BaseRecord;

use super::broker::Record;
use super::{Broker, serve};
use crate::harness::{Sandbox, Server, example, until};

/// What a reader of an upsert topic ends with.
pub fn table(records: Vec<Record>) -> Vec<String> {
    let last: BTreeMap<_, _> = records.into_iter().collect();
    last.into_values().flatten().collect()
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn upserts_follow_the_sinks_own_key() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    let script = format!(
        "CREATE TABLE seat (person TEXT PRIMARY KEY, chair INT);
         CREATE SINK chairs AS SELECT chair, person FROM seat WITH ({}, primary_key = 'chair');",
        broker.options("chairs")
    );
    let after = |change: &str, expected: [(i32, &str); 2]| {
        sandbox.run(&format!("{script} {change};")).succeeds();
        let expected = expected.map(|(chair, person)| format!(r#"{{"chair":{chair},"person":"{person}"}}"#));
        until("the topic has the change", || table(broker.read("chairs")) == expected);
    };
    after("INSERT INTO seat VALUES ('a', 1), ('b', 2)", [(1, "a"), (2, "b")]);
    after("UPDATE seat SET chair = 3 - chair", [(1, "b"), (2, "a")]);
    after("UPDATE seat SET chair = 3 WHERE person = 'a'", [(1, "b"), (3, "a")]);
    let records = broker.read("chairs");
    let tombstones = records.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| key.as_deref().unwrap());
    assert_eq!((records.len(), tombstones.collect()), (6, vec![r#"{"chair":2}"#]));
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn a_query_that_retracts_needs_upserts_or_debezium_and_both_read_back() {
    let broker = Broker::shared();
    let write = |options: &str| {
        Sandbox::new().run(&format!(
            "CREATE TABLE t (k TEXT);
             CREATE SINK out AS SELECT k, count(*) AS n FROM t GROUP BY k WITH ({options});
             INSERT INTO t VALUES ('a'), ('b'); FLUSH; INSERT INTO t VALUES ('a'); DELETE FROM t WHERE k = 'b';"
        ))
    };
    write(&broker.options("refused")).fails(&["can only add them", "upsert-kafka"]);
    let debezium = broker.options("changes") + ", format = 'debezium-json'";
    for options in [broker.options("upserts").replace("'kafka'", "'upsert-kafka'"), debezium] {
        write(&options).succeeds();
        let read =
            format!("CREATE TABLE t (k TEXT PRIMARY KEY, n INT) WITH ({options}, stop = 'latest'); SELECT * FROM t;");
        until("the rows read back", || Sandbox::new().run(&read).rows() == ["a,2"]);
    }
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn a_message_that_is_too_large_stops_the_sink_until_it_may_be_sent() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    let script = |limit: u32| {
        let options = broker.options("large");
        format!(
            "CREATE SOURCE t (n INT) WITH (connector = 'fixed', rows = '5\n5000');
             CREATE SINK out AS SELECT repeat('x', n) AS v FROM t
               WITH ({options}, format = 'text', 'properties.message.max.bytes' = '{limit}');"
        )
    };

    sandbox.run(&script(1000)).fails(&["too large", "properties.message.max.bytes"]);
    assert_eq!(broker.read("large"), []);
    sandbox.run(&script(10_000)).succeeds();
    until("both messages are there", || broker.read("large").len() == 2);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn a_copy_of_the_state_fences_the_original() {
    let (broker, original, copy) = (Broker::shared(), Sandbox::new(), Sandbox::new());
    let script = format!(
        "CREATE TABLE t (v TEXT); CREATE SINK out FROM t WITH ({}, primary_key = 'v');",
        broker.options("fenced")
    );
    let mut server = serve(&original, &format!("{script} INSERT INTO t VALUES ('first'); FLUSH;"));
    until("the original has published", || broker.read("fenced").len() == 1);
    let files = original.files("state");
    files.iter().filter(|(name, _)| !name.ends_with(".json")).for_each(|(name, content)| copy.write(name, content));
    copy.run(&format!("{script} INSERT INTO t VALUES ('copy');")).succeeds();
    server.admin("POST /sql", &[], "INSERT INTO t VALUES ('original')");
    assert!(server.process.stderr.any(|line| line.contains("has taken over")));
    assert!(broker.read("fenced").iter().all(|(_, value)| !value.as_ref().unwrap().contains("original")));
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn a_marker_is_found_behind_other_sinks_markers_and_its_loss_is_an_error() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::with(&[("in.txt", "a\n")]));
    let script = format!(
        "CREATE SOURCE t (v TEXT) WITH (connector = 'file', path = 'in.txt');
         CREATE SINK out FROM t WITH ({}, format = 'text', key = 'v', 'key.format' = 'text', marker_topic = 'marks');",
        broker.options("marked")
    );
    sandbox.run(&script).succeeds();
    broker.writer(None).send_all((0..5000).map(|_| BaseRecord::to("marks").key("other").payload("{}")));
    sandbox.append("in.txt", "a\n");
    sandbox.run(&script).succeeds();
    until("both rows are there", || broker.read("marked") == vec![(Some("a".into()), Some("a".into())); 2]);
    broker.delete("marks");
    sandbox.append("in.txt", "b\n");
    sandbox.run(&script).fails(&["has lost what was published"]);
}

#[test]
#[ignore = "needs Kafka; run tests/services/run"]
fn the_example_keeps_each_customers_total() {
    let (broker, sandbox) = (Broker::shared(), Sandbox::new());
    let (script, brokers) = (example("connectors/kafka.sql"), format!("brokers={}", broker.address));
    let mut server = Server::start(&sandbox, &[&script, "-p", &brokers]);
    assert!(
        server.messages.contains("does not exist") || server.process.stderr.any(|it| it.contains("does not exist"))
    );
    broker.create("orders", 1);
    let order = |customer, amount| format!(r#"{{"customer":"{customer}","amount":{amount}}}"#);
    broker.send("orders", 0, [order("north", 5), order("south", 2), order("north", 4)]);
    let expected = [r#"{"customer":"north","orders":2,"spent":9}"#, r#"{"customer":"south","orders":1,"spent":2}"#];
    until("the totals are published", || table(broker.read("spending")) == expected);
}
