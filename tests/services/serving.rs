//! Thrift and HTTPS, with other people's clients.

use std::process::Command;

use crate::harness::{Ended, Process, Sandbox, Server, repository};

const FUNCTIONS: &str = "
    CREATE DRPC echo AS SELECT $args;
    CREATE DRPC share(k INT) AS SELECT 100 / $k;";

fn run(sandbox: &Sandbox, program: &str, args: &[&str]) -> Ended {
    let mut command = Command::new(program);
    command.current_dir(sandbox.path("")).args(args);
    Process::start(command).finish()
}

#[test]
#[ignore = "needs Apache Thrift for Python; run tests/services/run"]
fn apaches_thrift_client_calls_functions() {
    let sandbox = Sandbox::with(&[("job.sql", FUNCTIONS)]);
    let server = Server::start(&sandbox, &["job.sql"]);
    let client = repository().join("tests/services/drpc_client.py");
    let calls = [
        (["execute", "echo", "새 'x'"], r#"[["새 'x'"]]"#),
        (["execute", "share", "4"], "[[25]]"),
        (["execute", "share", "0"], "exception 3: "),
        (["execute", "absent", ""], "exception 3: unknown function"),
        (["fetchRequest", "echo", ""], "application exception 1"),
        (["execute", "echo", ""], r#"[[""]]"#),
    ];
    let mut args = vec![client.to_str().unwrap(), server.thrift.rsplit_once(':').unwrap().1];
    args.extend(calls.iter().flat_map(|(call, _)| call));
    let ended = run(&sandbox, &std::env::var("TINE_TEST_THRIFT_PYTHON").unwrap(), &args);
    let lines: Vec<&str> = ended.succeeds().lines().collect();
    assert_eq!(lines.len(), calls.len());
    lines.iter().zip(calls).for_each(|(line, (call, start))| assert!(line.starts_with(start), "{call:?}: {line}"));
}

#[test]
#[ignore = "needs openssl and curl; run tests/services/run"]
fn curl_verifies_the_certificate_and_plain_http_is_turned_away() {
    let sandbox = Sandbox::with(&[("job.sql", FUNCTIONS)]);
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=tine \
                   -addext subjectAltName=IP:127.0.0.1";
    run(&sandbox, "openssl", &request.split_whitespace().collect::<Vec<_>>()).succeeds();
    let server = Server::start(&sandbox, &["job.sql", "--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
    assert_eq!(server.url, format!("https://{}", server.address));
    let curl = |path: &str, more: &[&str]| {
        let url = format!("{}{path}", server.url);
        run(&sandbox, "curl", &[&["--noproxy", "*", "-sS", "--cacert", "cert.pem", &url], more].concat())
    };
    assert_eq!(curl("/drpc/share/4", &[]).succeeds(), "[[25]]\n");
    assert_eq!(curl("/drpc/share/5", &["--tls-max", "1.2"]).succeeds(), "[[20]]\n");
    assert!(curl("/api/v1/logs", &[]).succeeds().contains("401 Unauthorized"));
    assert!(curl("/api/v1/logs", &["--oauth2-bearer", &server.token]).succeeds().contains("submitted"));
    let (status, body) = server.send("GET /health", &[], "");
    assert!(status == 400 && body.contains("https://"), "{body}");
}

#[test]
#[ignore = "needs openssl; run tests/services/run"]
fn the_command_line_trusts_its_own_server_or_a_file_of_certificates() {
    let (sandbox, stranger) = (Sandbox::new(), Sandbox::new());
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    for (name, more) in [("ca", ""), ("other", ""), ("own", signed)] {
        let request =
            format!("req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem -subj /CN={name} {more}");
        run(&sandbox, "openssl", &request.split_whitespace().collect::<Vec<_>>()).succeeds();
    }
    let server = Server::start(&sandbox, &["--tls-cert", "own.pem", "--tls-key", "own.key"]);
    assert_eq!(sandbox.query("SELECT 7"), ["7"]);
    let (home, by_name) = (stranger.path("state").display().to_string(), server.url.replace("127.0.0.1", "localhost"));
    let list = |url: &str, more: &[&str]| {
        let variables = [("XDG_STATE_HOME", home.as_str()), ("TINE_TOKEN", &server.token)];
        sandbox.tine_with(&variables, &[&["list", "--server", url], more].concat())
    };
    list(&by_name, &["--ca-file", "ca.pem"]).succeeds();
    list(&server.url, &["--ca-file", "own.pem"]).succeeds();
    list(&server.url, &["--ca-file", "ca.pem"]).fails(&["not valid for name"]);
    list(&by_name, &["--ca-file", "other.pem"]).fails(&["UnknownIssuer"]);
    list(&by_name, &[]).fails(&["certificate"]);
}
