//! Avro through a real broker and a real schema registry.

use std::net::TcpStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::daemon::{Daemon, free_port};
use crate::harness::{Sandbox, Server, until};
use crate::kafka::Broker;

fn start_registry(sandbox: &Sandbox, port: u16) -> Daemon {
    let jar = std::env::var("TINE_TEST_REGISTRY").expect("tests/services/run sets TINE_TEST_REGISTRY");
    let mut java = Command::new("java");
    java.args(["-Xmx300m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1"]);
    java.args([&format!("-Dquarkus.http.port={port}"), "-jar", &jar]).current_dir(sandbox.path(""));
    Daemon::start(java, sandbox.path("registry.log"), move || TcpStream::connect(("127.0.0.1", port)).is_ok())
}

fn register(url: &str, subject: &str, schema: Value) -> u8 {
    let mut curl = Command::new("curl");
    curl.args(["--silent", "--noproxy", "*", "--json", &json!({"schema": schema.to_string()}).to_string()]);
    let answer = curl.arg(format!("{url}/subjects/{subject}/versions")).output().unwrap();
    let id = serde_json::from_slice::<Value>(&answer.stdout).ok().and_then(|answer| answer["id"].as_u64());
    id.unwrap_or_else(|| panic!("{answer:?}")) as u8
}

#[test]
#[ignore = "needs Kafka and a schema registry; run tests/services/run"]
fn a_sink_waits_for_the_registry_and_a_source_infers_and_follows_its_schemas() {
    let (broker, writing, reading, port) = (Broker::shared(), Sandbox::new(), Sandbox::new(), free_port());
    let url = format!("http://127.0.0.1:{port}/apis/ccompat/v6");
    let options = format!("{}, format = 'avro-confluent', 'avro-confluent.url' = '{url}'", broker.options("avro"));
    let options = options.replace("'kafka'", "'upsert-kafka'");
    broker.create("avro", 1);
    let script = format!(
        "CREATE TABLE items (id BIGINT PRIMARY KEY, name TEXT, price DECIMAL(9, 2), at TIMESTAMP);
         CREATE SINK out FROM items WITH ({options});"
    );
    writing.write("job.sql", script);
    let _writer = Server::start(&writing, &["job.sql"]);
    let write = |sql| writing.tine(&["query", sql, "--state", "state"]).succeeds().to_owned();
    write("INSERT INTO items VALUES (1, 'a', -1.5, '2024-03-01 08:15:00'), (2, 'b', NULL, NULL)");
    let log = || writing.tine(&["logs", "--state", "state"]).succeeds().to_owned();
    until("the outage is told", || log().contains("cannot reach the schema registry"));
    let _registry = start_registry(&writing, port);

    let script = format!("CREATE TABLE copy (PRIMARY KEY (id)) WITH ({options});");
    reading.write("job.sql", script);
    until("there is something to infer from", || log().contains("is working again"));
    let _reader = Server::start(&reading, &["job.sql"]);
    let await_rows =
        |rows: &[&str]| until("the rows arrive", || reading.query("SELECT * FROM copy ORDER BY 1") == rows);
    await_rows(&["1,a,-1.50,2024-03-01 08:15:00", "2,b,,"]);
    write("DELETE FROM items WHERE id = 1");
    await_rows(&["2,b,,"]);

    let fields = json!([{"name": "name", "type": "string"}, {"name": "id", "type": "int"}]);
    let id = register(&url, "other", json!({"type": "record", "name": "other", "fields": fields}));
    broker.send("avro", 0, ["\0\0\0\0\x7f".into(), format!("\0\0\0\0{}\x02c\x06", char::from(id))]);
    await_rows(&["2,b,,", "3,c,,"]);
    assert_eq!(reading.query("SELECT reason FROM tine_rejects"), ["the schema registry has no schema 127"]);
}
