//! Tokens, origins and secrets.

use std::os::unix::fs::PermissionsExt;

use tine_server::Contact;

use super::{FUNCTIONS, functions, logged};
use crate::harness::{Sandbox, Server, until};

/// Every path with each method, and some paths that lead nowhere.
fn requests() -> Vec<String> {
    let filled = |path: &str| {
        path.split('/').map(|part| if part.starts_with('{') { "echo" } else { part }).collect::<Vec<_>>().join("/")
    };
    let paths = tine_server::paths();
    assert!(paths.contains(&"/ingest/{table}"));
    let strays = ["/absent", "/drpc", "//sql", "/health/../sql", "/%64rpc/echo"];
    let paths: Vec<String> = paths.into_iter().chain(strays).map(filled).collect();
    let methods = ["GET", "POST", "HEAD", "PUT", "DELETE", "OPTIONS"];
    paths.iter().flat_map(|path| methods.map(|method| format!("{method} {path}"))).collect()
}

#[test]
fn the_token_rules_hold_on_every_route() {
    for listener in ["127.0.0.1:0", "0.0.0.0:0"] {
        let sandbox = Sandbox::with(&[("job.sql", FUNCTIONS)]);
        let server = Server::start(&sandbox, &["job.sql", "--http", listener]);
        for request in requests() {
            let refusal = |token: &str| {
                let header = if token.is_empty() {
                    "Accept: text/html".into()
                } else {
                    format!("Authorization: Bearer {token}")
                };
                Some(server.send(&request, &[&header], "").0).filter(|status| [401, 403].contains(status))
            };
            let expected = match request.split_once(' ').unwrap().1 {
                "/health" => [None; 4],
                "/drpc/echo/echo" if listener.starts_with("127") => [None; 4],
                "/drpc/echo/echo" => [Some(401), Some(401), None, None],
                _ => [Some(401), Some(401), Some(403), None],
            };
            let tokens = ["", &server.token[1..], &server.call_token, &server.token];
            assert_eq!(tokens.map(refusal), expected, "{request} on {listener}");
        }
    }
}

#[test]
fn a_page_of_another_origin_reaches_no_route_even_with_the_token() {
    let (_sandbox, server) = functions();
    for request in requests() {
        for foreign in [
            "Host: example.com",
            "Host: localhost.example.com",
            "Origin: http://example.com",
            "Origin: http://127.0.0.1:1",
            "Origin: null",
            "Sec-Fetch-Site: cross-site",
            "Sec-Fetch-Site: same-site",
        ] {
            assert_eq!(server.admin(&request, &[foreign], "").0, 403, "{request} with {foreign}");
        }
    }
    for own in ["Host: localhost:80", "Host: [::1]:80", "Host: [::1]", &format!("Origin: {}", server.url)] {
        assert_eq!(server.send("GET /drpc/echo/x", &[own], "").0, 200, "{own}");
    }
}

#[test]
fn generated_tokens_are_private_and_last() {
    let (sandbox, server) = functions();
    let tokens = [server.token.clone(), server.call_token.clone()];
    let holds_token = |bytes: &[u8]| tokens.iter().any(|token| String::from_utf8_lossy(bytes).contains(token));
    let holders: Vec<_> = sandbox.files("state").into_iter().filter(|(_, bytes)| holds_token(bytes)).collect();
    assert_eq!(holders.len(), 3);
    for (name, _) in holders {
        assert_eq!(sandbox.path(&name).metadata().unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
    assert!(!holds_token(server.messages.as_bytes()));
    assert_eq!(server.process.stop(libc::SIGKILL).status, None);
    assert!(Contact::in_folder(&sandbox.path("state")).is_none(), "a dead server's port may be a stranger's");
    let server = Server::start(&sandbox, &[]);
    assert_eq!([server.token, server.call_token], tokens);
}

#[test]
fn secrets_are_in_no_page_log_or_file() {
    let variables = [("TINE_TOKEN", "hush-admin"), ("TINE_CALL_TOKEN", "hush-call"), ("FOLDER", "hush-folder")];
    let script = "CREATE SOURCE numbers (n INT) WITH (connector = 'file', path = '${env:FOLDER}', format = 'json');
                  CREATE MATERIALIZED VIEW seen AS SELECT count(*) AS n FROM numbers;";
    let sandbox = Sandbox::with(&[("echo.sql", script), ("hush-folder/log", "{\"n\": 1}\nnot json\n")]);
    let server = Server::start_with(&sandbox, &["echo.sql"], &variables);
    until("the reject is logged", || !logged(&server, "search=rejected").is_empty());
    let mut shown = server.messages.clone() + &server.process.stop(libc::SIGTERM).stderr;
    // Now the source fails, with an error that is about its path.
    sandbox.remove("hush-folder");
    let server = Server::start_with(&sandbox, &[], &variables);
    until("the failure is logged", || !logged(&server, "search=stopped").is_empty());
    shown.extend(requests().iter().filter(|it| it.starts_with("GET")).map(|it| server.admin(it, &[], "").1));
    shown.extend(sandbox.files("state").iter().map(|(_, bytes)| String::from_utf8_lossy(bytes).into_owned()));
    shown += &(server.messages + &server.process.stop(libc::SIGTERM).stderr);
    assert_eq!(shown.lines().find(|line| line.contains("hush-")), None);
}

#[test]
fn a_given_token_replaces_the_kept_one() {
    let (sandbox, server) = functions();
    let kept = format!("Authorization: Bearer {}", server.token);
    drop(server);
    let server = Server::start_with(&sandbox, &[], &[("TINE_TOKEN", "given")]);
    assert_eq!(
        [server.send("GET /api/v1/logs", &[&kept], "").0, server.admin("GET /api/v1/logs", &[], "").0],
        [401, 200]
    );
}

#[test]
fn unsafe_or_incomplete_settings_are_refused() {
    let sandbox = Sandbox::with(&[("empty.pem", "")]);
    let serve = |more: &[&str]| sandbox.tine(&[&["serve", "--http", "127.0.0.1:0", "--pg", "off"], more].concat());
    serve(&["--thrift", "0.0.0.0:0"]).fails(&["no token", "--thrift-open"]);
    serve(&["--thrift", "off", "--tls-cert", "empty.pem", "--tls-key", "empty.pem"]).fails(&["empty.pem", "PEM"]);
    assert!(Server::start(&sandbox, &["--thrift", "0.0.0.0:0", "--thrift-open"]).thrift.starts_with("0.0.0.0:"));
}
