//! Nimbus serves each protocol as one machine does.

use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::sync::Arc;

use libc::{SIGKILL, SIGSTOP};
use postgres::config::{ChannelBinding, SslMode};
use postgres::{Config, NoTls};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};

use super::harness::{CALL_TOKEN, Cluster, TOKEN, send};
use crate::harness::{Process, Server, connect, repository, response, until};

pub const WORDS: &str = "
    CREATE SOURCE lines (line TEXT) WITH (connector = 'http', format = 'text');
    CREATE MATERIALIZED VIEW counts AS SELECT word, count(*) AS n FROM lines, unnest(split(line)) AS t(word) GROUP BY word;
    CREATE DRPC words AS SELECT n FROM counts WHERE word = $args;";
const BANK: &str = "
    CREATE TABLE accounts (id BIGINT PRIMARY KEY, cents BIGINT);
    CREATE DRPC balance(who BIGINT) AS SELECT cents FROM accounts WHERE id = $who;
    INSERT INTO accounts VALUES (1, 100);";
const ENDLESS: &str =
    "SELECT count(*) FROM unnest(range(1000000)) AS a(x), unnest(range(1000000)) AS b(y) WHERE x + y < 0";

fn two_topologies() -> Cluster {
    let cluster = Cluster::start(2);
    cluster.submit("wc", WORDS, 2);
    cluster.submit("bank", BANK, 1);
    cluster
}

#[track_caller]
fn refuses((status, body): (u16, String), expected: u16, words: &str) {
    assert!(status == expected && body.contains(words), "{status} {body}");
}

/// A request with the admin token, whose answer is read later.
fn begin(nimbus: &Server, request: &str, body: &str) -> TcpStream {
    let headers = format!("Authorization: Bearer {TOKEN}\r\nContent-Length: {}", body.len());
    connect(&nimbus.address, format!("{request} HTTP/1.0\r\n{headers}\r\n\r\n{body}"))
}

fn database(nimbus: &Server, name: &str) -> Config {
    let (mut config, port) = (Config::new(), nimbus.pg.rsplit(':').next().unwrap().parse().unwrap());
    config.host("127.0.0.1").port(port).user("someone").password(TOKEN).dbname(name);
    config
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn any_nimbus_finds_the_topology_that_a_name_belongs_to() {
    let mut cluster = two_topologies();
    cluster.add_nimbus(&[]);
    let [leader, standby] = &cluster.nimbuses[..] else { panic!() };
    assert_eq!(standby.json("POST /ingest/lines", "to be or not to be")["rows"], 1);
    for nimbus in [leader, standby] {
        assert_eq!([nimbus.get("/drpc/words/be"), nimbus.get("/drpc/balance?who=1")], ["[[2]]", "[[100]]"]);
        refuses(nimbus.send("GET /drpc/wordz/be", &[], ""), 404, "words");
        refuses(nimbus.send("GET /drpc/words/be?topology=wx", &[], ""), 404, "unknown topology");
        refuses(nimbus.admin("POST /sql", &[], "SELECT centz FROM accounts"), 400, "centz");
    }
    assert_eq!(cluster.query("SELECT cents FROM accounts"), ["100"]);
    assert_eq!(cluster.tine(&["call", "words", "to", "--format", "csv"]).rows(), ["2"]);

    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let text = |id, text: &str| [vec![11, 0, id], sized(text.as_bytes())].concat();
    let message =
        |kind, fields| sized(&[vec![0x80, 1, 0, kind], sized(b"execute"), vec![0; 4], fields, vec![0]].concat());
    let expected = message(2, text(0, "[[1]]"));
    let mut reply = vec![0; expected.len()];
    connect(&standby.thrift, message(1, [text(1, "words"), text(2, "or")].concat())).read_exact(&mut reply).unwrap();
    assert_eq!(reply, expected);

    // What one Nimbus has just made or moved, the other finds at once.
    leader.json("POST /sql", "CREATE TABLE notes (text TEXT); CREATE DRPC echo AS SELECT $args");
    assert_eq!(standby.json("POST /ingest/notes", r#"{"text": "hello"}"#)["rows"], 1);
    assert_eq!(standby.get("/drpc/echo/x"), r#"[["x"]]"#);
    leader.json("POST /sql?topology=tine", "DROP DRPC echo");
    leader.json("POST /sql?topology=bank", "CREATE DRPC echo AS SELECT 'bank'; CREATE TABLE notes (text TEXT)");
    assert_eq!(standby.get("/drpc/echo/x"), r#"[["bank"]]"#);
    refuses(standby.admin("POST /sql", &[], "SELECT * FROM notes"), 400, "several topologies: bank, tine");
    refuses(standby.admin("POST /ingest/notes", &[], "{}"), 400, "several topologies: bank, tine");
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn sessions_subscriptions_and_cancels_reach_their_coordinator() {
    let cluster = two_topologies();
    let nimbus = cluster.nimbus();
    let mut events = BufReader::new(begin(nimbus, "GET /subscribe/counts", "")).lines().map(Result::unwrap);
    assert!(events.any(|line| line == "event: snapshot"));
    nimbus.admin("POST /ingest/lines", &["Idempotency-Key: 1"], "fresh");
    assert!(events.any(|line| line.contains(r#"{"word":"fresh","n":1}"#)));
    nimbus.admin("POST /ingest/lines", &["Idempotency-Key: 1"], "fresh");
    assert_eq!(nimbus.get("/drpc/words/fresh"), "[[1]]");

    // COMMIT alone names nothing, and still finds its transaction.
    let within =
        |sql| nimbus.json("POST /sql?session=s", &json!({ "sql": sql, "keeps_transaction": true }).to_string());
    within("BEGIN; UPDATE accounts SET cents = 7");
    assert_eq!(nimbus.get("/drpc/balance/1"), "[[100]]");
    within("COMMIT");
    assert_eq!(nimbus.get("/drpc/balance/1"), "[[7]]");

    let query = begin(nimbus, "POST /sql?session=slow&topology=wc", ENDLESS);
    let query = std::thread::spawn(|| response(query));
    until("it is cancelled", || nimbus.admin("DELETE /sql?session=slow", &[], "").0 == 204 && query.is_finished());
    refuses(query.join().unwrap(), 400, "cancelled");

    let repl = cluster.command(&["repl", "--server", &nimbus.url, "--format", "csv"]);
    let said = Process::start(repl).feed("\\c\n\\c bank\nSELECT cents + 1 AS more FROM accounts;\n").finish();
    assert!(said.succeeds().contains("bank\ntine\nwc\n") && said.stdout.contains("more\n8\n"), "{said:?}");
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
#[expect(deprecated, reason = "the server has the same provider")]
fn postgres_goes_by_the_database_and_its_tls_ends_at_nimbus() {
    let mut cluster = two_topologies();
    let nimbus = cluster.nimbus();
    let mut bank = database(nimbus, "bank").connect(NoTls).unwrap();
    bank.execute("INSERT INTO accounts VALUES ($1, $2)", &[&2i64, &50i64]).unwrap();
    let code = |error: postgres::Error| error.code().unwrap().code().to_owned();
    assert_eq!(code(database(nimbus, "bunk").connect(NoTls).err().unwrap()), "3D000");
    assert_eq!(code(database(nimbus, "bank").password(CALL_TOKEN).connect(NoTls).err().unwrap()), "28P01");

    let (canceller, query) = (bank.cancel_token(), std::thread::spawn(move || bank.simple_query(ENDLESS).map(drop)));
    until("it is cancelled", || canceller.cancel_query(NoTls).is_ok() && query.is_finished());
    assert_eq!(code(query.join().unwrap().unwrap_err()), "57014");

    let file = |name| repository().join("tests/product/postgres").join(name).display().to_string();
    let secure = cluster.add_nimbus(&["--tls-cert", &file("test-cert.pem"), "--tls-key", &file("test-key.pem")]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(file("test-cert.pem")).unwrap()).unwrap();
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let mut config = database(secure, "bank");
    config.ssl_mode(SslMode::Require).channel_binding(ChannelBinding::Require);
    let mut client = config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls)).unwrap();
    assert_eq!(client.query_one("SELECT cents FROM accounts WHERE id = 2", &[]).unwrap().get::<_, i64>(0), 50);
    assert_eq!(client.query("SELECT * FROM unnest(range(100000))", &[]).unwrap().len(), 100_000);
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn nimbus_has_every_path_of_a_server_behind_its_own_tokens_and_limits() {
    let mut cluster = Cluster::start(1);
    cluster.submit("wc", &format!("{WORDS} CREATE DRPC slow AS {ENDLESS} + length($args);"), 1);
    let limits = ["--ingest-bytes-max", "200", "--call-timeout-ms", "300", "--query-timeout-ms", "300"];
    let nimbus = cluster.add_nimbus(&limits);
    for path in
        tine_server::paths().into_iter().filter(|path| !["/health", "/drpc"].iter().any(|it| path.starts_with(it)))
    {
        let path =
            path.split('/').map(|part| if part.starts_with('{') { "x" } else { part }).collect::<Vec<_>>().join("/");
        let request = format!("PUT {path}");
        assert_eq!(nimbus.send(&request, &[], "").0, 401, "{path}");
        assert_eq!(nimbus.send(&request, &[&format!("Authorization: Bearer {CALL_TOKEN}")], "").0, 403, "{path}");
        assert_eq!(nimbus.admin(&request, &[], "").0, 405, "{path}");
    }
    refuses(nimbus.admin("GET /outline", &[], ""), 404, "no such path");
    refuses(nimbus.admin("POST /ingest/lines", &[], &"x".repeat(201)), 413, "200 bytes");
    refuses(nimbus.send("GET /drpc/slow/", &[], ""), 504, "Timed Out");
    assert_eq!(nimbus.admin("POST /sql", &[], ENDLESS).0, 504);
    let long = database(nimbus, "wc").connect(NoTls).unwrap().simple_query(&format!("SELECT '{}'", "x".repeat(200)));
    assert!(long.unwrap_err().as_db_error().unwrap().message().contains("200 bytes"));
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn the_summaries_and_metrics_cover_the_whole_cluster() {
    let mut cluster = two_topologies();
    cluster.add_nimbus(&[]);
    let (nimbus, workers) = (&cluster.nimbuses[1], cluster.await_workers("wc", 2));
    let get = |path: &str| nimbus.json(&format!("GET /api/v1/{path}"), "");
    let each =
        |list: &Value, field: &str| list.as_array().unwrap().iter().map(|it| it[field].clone()).collect::<Value>();
    until("it has heard of itself", || get("nimbus/summary")["nimbuses"][1].is_object());
    assert_eq!(each(&get("nimbus/summary")["nimbuses"], "status"), json!(["Leader", "Not a Leader"]));
    let totals = get("cluster/summary");
    assert_eq!(["supervisors", "topologies", "slotsUsed"].map(|field| &totals[field]), [2, 3, 4]);
    assert_eq!(each(&get("topology/summary")["topologies"], "workersTotal"), json!([1, 1, 2]));
    let (page, nodes) = (get("topology/wc"), each(&get("supervisor/summary")["supervisors"], "id"));
    assert_eq!(each(&page["workers"], "pid"), json!([workers[0].pid, workers[1].pid]));
    assert!(
        nodes
            .as_array()
            .unwrap()
            .iter()
            .all(|id| each(&page["workers"], "supervisorId").as_array().unwrap().contains(id))
    );
    assert_eq!(get("topology-workers/wc")["hostPortList"], page["workers"]);
    assert_eq!(each(&get("topology/bank/definitions")["definitions"], "name"), json!(["accounts", "balance"]));
    assert_eq!(
        cluster.tine(&["config", "storage", "--format", "csv"]).rows(),
        [format!("storage,{}", cluster.storage)]
    );

    cluster.tine(&["kill", "bank"]).succeeds();
    until("it has heard of the kill", || get("topology/bank")["status"] == "KILLED");
    let metrics = nimbus.admin("GET /metrics", &[], "").1;
    let lines: Vec<&str> = metrics.lines().collect();
    let start = lines.iter().position(|line| *line == "# TYPE tine_topology_active gauge").unwrap();
    let active = |name, value| format!("tine_topology_active{{topology=\"{name}\"}} {value}");
    assert_eq!(lines[start + 1..start + 4], [active("tine", "1.0"), active("wc", "1.0"), active("bank", "0.0")]);
    assert_eq!(lines.iter().collect::<std::collections::BTreeSet<_>>().len(), lines.len(), "{metrics}");
    assert_eq!(lines.last(), Some(&"# EOF"));
}

#[test]
#[ignore = "needs ZooKeeper; run tests/services/run"]
fn a_request_waits_for_a_coordinator_but_a_write_is_never_sent_twice() {
    let cluster = two_topologies();
    let nimbus = cluster.nimbus();
    send(cluster.await_workers("bank", 1)[0].pid, SIGKILL);
    assert_eq!(nimbus.get("/drpc/balance/1"), "[[100]]");

    let coordinator = cluster.await_workers("bank", 1)[0].pid;
    let write = begin(nimbus, "POST /sql?topology=bank", &format!("INSERT INTO accounts VALUES (2, 5); {ENDLESS}"));
    until("the first statement has committed", || nimbus.get("/drpc/balance/2") == "[[5]]");
    send(coordinator, SIGSTOP);
    let read = begin(nimbus, "GET /drpc/balance/2", "");
    assert_eq!(nimbus.json("POST /ingest/lines", "others go on")["rows"], 1);
    assert_eq!(cluster.tine(&["list", "--format", "csv"]).rows().len(), 3);
    send(coordinator, SIGKILL);
    refuses(response(write), 503, "may or may not have carried out");
    assert_eq!(response(read), (200, "[[5]]".into()));
}
