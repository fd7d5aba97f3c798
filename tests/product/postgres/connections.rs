use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use postgres::NoTls;
use postgres::config::{ChannelBinding, SslMode};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::{Bank, ENDLESS, refusal, rows, sqlstate};
use crate::harness::{PATIENCE, Server, repository, until};

#[test]
fn only_the_admin_token_opens_a_topology() {
    let bank = Bank::open();
    for wrong in ["guess", &bank.server.call_token] {
        assert_eq!(sqlstate(bank.config().password(wrong).connect(NoTls)), "28P01");
        assert_eq!(sqlstate(bank.config().password(wrong).dbname("absent").connect(NoTls)), "28P01");
    }
    assert_eq!(sqlstate(bank.config().dbname("absent").connect(NoTls)), "3D000");
    let mut client = bank.config().user("ann").dbname("tine").connect(NoTls).unwrap();
    assert_eq!(rows(&mut client, "SELECT current_database(), current_user"), ["tine|ann"]);
    assert_eq!(sqlstate(client.simple_query("SELECT * FROM accounts")), "42P01");
}

#[test]
#[expect(deprecated, reason = "ring is the provider that the server is built with")]
fn tls_is_verified_and_bound_to_the_password() {
    let file = |name| repository().join("tests/product/postgres").join(name).display().to_string();
    let bank = Bank::open_with(&["--tls-cert", &file("test-cert.pem"), "--tls-key", &file("test-key.pem")], &[]);
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(file("test-cert.pem")).unwrap()).unwrap();
    let tls = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let mut config = bank.config();
    config.ssl_mode(SslMode::Require).channel_binding(ChannelBinding::Require);
    let mut client = config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls)).unwrap();
    assert_eq!(rows(&mut client, "SELECT * FROM unnest(range(100000))").len(), 100_000);
}

#[test]
fn a_query_ends_when_it_is_cancelled_or_times_out() {
    let bank = Bank::open();
    let mut client = bank.client();
    let token = client.cancel_token();
    let query = std::thread::spawn(move || (refusal(client.simple_query(ENDLESS)), client));
    // A request that comes before the query is ignored.
    until("the query is cancelled", || token.cancel_query(NoTls).is_ok() && query.is_finished());
    let (error, _) = query.join().unwrap();
    assert_eq!((error.code().code(), error.message()), ("57014", "canceling statement due to user request"));

    let mut client = bank.config().options("-c statement_timeout=50ms").connect(NoTls).unwrap();
    assert_eq!(refusal(client.query(ENDLESS, &[])).message(), "canceling statement due to statement timeout");
    assert_eq!(rows(&mut client, "SET statement_timeout = 0; SELECT accounts FROM total"), ["2"]);
}

#[test]
fn an_acknowledged_write_survives_sigkill() {
    let bank = Bank::open();
    let mut client = bank.client();
    client.execute("INSERT INTO accounts VALUES ($1, $2)", &[&3, &7i64]).unwrap();
    client.batch_execute("BEGIN; INSERT INTO accounts VALUES (4, 1); COMMIT").unwrap();
    let mut copy = client.copy_in("COPY accounts FROM STDIN").unwrap();
    copy.write_all(b"5\t2\n").unwrap();
    copy.finish().unwrap();
    client.batch_execute("BEGIN; INSERT INTO accounts VALUES (6, 1000)").unwrap();
    drop(bank.server.process.stop(libc::SIGKILL));
    let bank = Bank { server: Server::start(&bank.sandbox, &[]), sandbox: bank.sandbox };
    assert_eq!(rows(&mut bank.client(), "SELECT * FROM total"), ["160|5"]);
}

#[test]
fn too_many_clients_and_too_long_a_message_are_refused() {
    let bank = Bank::open_with(&[], &[("TINE_CONNECTIONS_MAX", "2"), ("TINE_INGEST_BYTES_MAX", "10000")]);
    let (mut first, mut second) = (bank.client(), bank.client());
    assert_eq!(sqlstate(bank.config().connect(NoTls)), "53300");
    assert_eq!(sqlstate(second.simple_query(&format!("SELECT '{}'", "x".repeat(10_000)))), "54000");
    assert_eq!(rows(&mut second, "SELECT 1"), ["1"]);
    drop(second);
    until("there is room again", || bank.config().connect(NoTls).is_ok());
    let held: Vec<_> = (0..10_000).map(|_| first.prepare("COMMIT").unwrap()).collect();
    assert_eq!(sqlstate(first.prepare("COMMIT")), "54000");
    drop(held);
    assert_eq!(first.query("SELECT * FROM accounts", &[]).unwrap().len(), 2);
}

#[test]
fn a_stalled_start_up_and_a_stalled_reader_lose_their_places() {
    let limits = [("TINE_CONNECTIONS_MAX", "1"), ("TINE_READ_TIMEOUT_MS", "2000"), ("TINE_WRITE_TIMEOUT_MS", "200")];
    let bank = Bank::open_with(&[], &limits);
    let (mut stream, mut answer) = (TcpStream::connect(&bank.server.pg).unwrap(), Vec::new());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(b"\0\0\0\x30\0\x03\0\0user").unwrap();
    stream.read_to_end(&mut answer).unwrap();
    assert!(String::from_utf8_lossy(&answer).contains("the start-up did not finish in time"));
    drop(stream);

    let mut client = None;
    until("there is room", || bank.config().connect(NoTls).map(|connected| client = Some(connected)).is_ok());
    let mut client = client.unwrap();
    let mut unread = client.copy_out("COPY (SELECT repeat('x', 1000) FROM unnest(range(50000))) TO STDOUT").unwrap();
    until("the reader is cut off", || bank.config().connect(NoTls).is_ok());
    assert!(unread.read_to_end(&mut Vec::new()).is_err());
}
