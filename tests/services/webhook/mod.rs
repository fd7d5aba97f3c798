mod receiver;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::certificates;
use crate::chaos::Chaos;
use crate::harness::{Sandbox, example, until};
use receiver::Receiver;

fn script(receiver: &Receiver, more: &str) -> String {
    format!(
        "CREATE SOURCE s (n INT) WITH (connector = 'datagen', rows = 3, 'fields.n.kind' = 'sequence');
         CREATE SINK out FROM s WITH (connector = 'webhook', url = '{}' {more});",
        receiver.url
    )
}

fn bodies(receiver: &Receiver) -> Vec<String> {
    receiver.requests().into_iter().map(|request| request.body).collect()
}

#[test]
fn the_example_sends_its_token_and_shows_it_nowhere() {
    let (receiver, sandbox) = (Receiver::start(&["401"], None), Sandbox::new());
    let variables = [("HOOK_URL", &*receiver.url), ("HOOK_TOKEN", "sesame-7f3")];
    let args = ["run", &example("connectors/webhook.sql"), "--state", "state"];
    let ended = sandbox.tine_with(&variables, &args);
    ended.fails(&["401 Unauthorized"]);
    assert!(!ended.stderr.contains("sesame") && !ended.stderr.contains(&receiver.url), "{ended:?}");
    sandbox.tine_with(&variables, &args).succeeds();
    let [refused, taken] = &receiver.requests()[..] else { panic!("{:?}", bodies(&receiver)) };
    assert_eq!((&*taken.line, &*taken.body), ("POST /hook HTTP/1.1", r#"{"sensor":"boiler","celsius":104}"#));
    assert_eq!(
        [&taken.headers["authorization"], &taken.headers["content-type"]],
        ["Bearer sesame-7f3", "application/json"]
    );
    assert_eq!(refused.headers["idempotency-key"], taken.headers["idempotency-key"]);
}

#[test]
fn a_passing_refusal_is_retried_from_that_row_and_no_sooner_than_asked() {
    let receiver = Receiver::start(&["200", "503", "429 Slow\r\nRetry-After: 2"], None);
    _ = Sandbox::new().run(&script(&receiver, ", format = 'text'")).exits(0, &["503", "429", "working again"]);
    assert_eq!(bodies(&receiver), ["0", "1", "1", "1", "2"]);
    let requests = receiver.requests();
    assert!(requests[3].at - requests[2].at >= Duration::from_secs(2));
    assert_eq!(requests.iter().map(|it| &it.headers["idempotency-key"]).collect::<BTreeSet<_>>().len(), 3);
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = Receiver::start(&[], None);
    let receiver = Receiver::start(&[&format!("307 Moved\r\nLocation: {}", elsewhere.url)], None);
    Sandbox::new().run(&script(&receiver, ", 'headers.X-Key' = 'k'")).fails(&["redirects are not followed"]);
    assert_eq!((bodies(&receiver).len(), bodies(&elsewhere).len()), (1, 0));
}

#[test]
fn a_batch_is_an_array_or_a_table() {
    for (format, expected) in [("json", [r#"[{"n":0},{"n":1}]"#, r#"[{"n":2}]"#]), ("csv", ["n\n0\n1\n", "n\n2\n"])] {
        let receiver = Receiver::start(&[], None);
        Sandbox::new().run(&script(&receiver, &format!(", batch_size = 2, format = '{format}'"))).succeeds();
        assert_eq!(bodies(&receiver), expected);
    }
}

#[test]
fn a_faulty_definition_is_refused() {
    let receiver = Receiver::start(&[], None);
    for (script, complaint) in [
        (script(&receiver, ", 'headers.x' = 'a\nb'"), "control character"),
        (script(&receiver, ", 'headers.Idempotency-Key' = 'k'"), "is set by Tine"),
        (script(&receiver, ", methd = 'PUT'"), "did you mean 'method'?"),
        (script(&receiver, "").replace("FROM s", "AS SELECT count(*) FROM s"), "debezium-json"),
    ] {
        Sandbox::new().run(&script).fails(&[complaint]);
    }
}

#[test]
#[ignore = "needs openssl; run tests/services/run"]
#[allow(deprecated, reason = "ring is the provider that Tine uses")]
fn the_certificate_is_checked() {
    let sandbox = Sandbox::new();
    certificates::make(&sandbox);
    let chain = vec![CertificateDer::from_pem_file(sandbox.path("server.pem")).unwrap()];
    let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let tls = tls.with_single_cert(chain, PrivateKeyDer::from_pem_file(sandbox.path("server.key")).unwrap());
    let receiver = Receiver::start(&[], Some(tls.unwrap()));
    Sandbox::new().run(&script(&receiver, "")).fails(&["certificate", "ca_file"]);
    sandbox.run(&script(&receiver, ", ca_file = 'ca.pem'")).succeeds();
    assert_eq!(bodies(&receiver).len(), 3);
}

#[test]
fn kills_of_either_side_leave_each_row_under_one_key() {
    const PIECE: usize = 50;
    let (receiver, sandbox) = (Receiver::start(&[], None), Sandbox::with(&[("in.txt", "")]));
    let script = format!(
        "CREATE SOURCE s (line TEXT) WITH (connector = 'file', path = 'in.txt', poll_interval = '5 ms');
         CREATE SINK out FROM s WITH (connector = 'http', url = '{}', format = 'text', batch_size = 4);",
        receiver.url
    );
    let rows = || -> Vec<usize> {
        let mut by_key = BTreeMap::new();
        for request in receiver.requests() {
            let earlier = by_key.insert(request.headers["idempotency-key"].clone(), request.body.clone());
            assert!(earlier.is_none_or(|body| body == request.body), "{request:?}");
        }
        by_key.values().flat_map(|body| body.lines()).map(|line| line.parse().unwrap()).collect()
    };
    let (pieces, tine) = Chaos {
        kills: 15,
        start: &mut || sandbox.start(&script, &[]),
        crash: &mut || {
            receiver.crash();
            receiver.listen();
        },
        feed: &mut |piece| {
            sandbox.append("in.txt", (piece * PIECE..).take(PIECE).map(|n| format!("{n}\n")).collect::<String>())
        },
        await_piece: &mut |_, piece| until("it has come", || rows().len() >= (piece + 1) * PIECE),
    }
    .run();
    _ = tine.stop(libc::SIGKILL);
    sandbox.catch_up(&script).succeeds();
    let mut rows = rows();
    rows.sort();
    assert!(rows.iter().copied().eq(0..pieces * PIECE), "{} rows of {pieces} pieces", rows.len());
}
