mod broker;

use std::collections::BTreeSet;

use lapin::types::{AMQPValue, FieldTable};

use crate::chaos::Chaos;
use crate::harness::{Sandbox, example, until};
use broker::{Broker, PASSWORD};

fn source(url: &str, more: &str) -> String {
    format!(
        "CREATE SOURCE s (n INT) WITH (connector = 'rabbitmq', url = '{url}', {more});
         CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM s;"
    )
}

fn sink(broker: &Broker, rows: usize, more: &str) -> String {
    format!(
        "CREATE SOURCE numbers (n INT)
           WITH (connector = 'datagen', rows = {rows}, rate = 1000000, 'fields.n.kind' = 'sequence');
         CREATE SINK out FROM numbers WITH (connector = 'rabbitmq', url = '{}', {more});",
        broker.url
    )
}

/// They share a broker, which is slow to start.
#[test]
#[ignore = "needs RabbitMQ; run tests/services/run"]
fn messages_flow_both_ways() {
    let broker = Broker::start();
    for queue in ["orders", "large_orders", "repeats", "long", "secure"] {
        broker.declare(queue, FieldTable::default());
    }
    the_example_passes_large_orders_on(&broker);
    a_repeated_message_is_dropped_by_its_id(&broker);
    a_flush_reads_past_the_prefetch_and_acknowledges_all(&broker);
    an_unroutable_row_waits_for_its_queue(&broker);
    a_full_queue_delays_rows_and_loses_none(&broker);
    the_password_and_the_certificate_are_checked(&broker);
}

fn the_example_passes_large_orders_on(broker: &Broker) {
    let (small, large) = (r#"{"id":1,"customer":"ann","amount":20}"#, r#"{"id":2,"customer":"bo","amount":500}"#);
    broker.publish("orders", [("1", small), ("2", large)]);
    let script = std::fs::read_to_string(example("connectors/rabbitmq.sql")).unwrap();
    let (variables, sandbox) = ([("AMQP_URL", &*broker.url)], Sandbox::with(&[("job.sql", &script)]));
    sandbox.tine_with(&variables, &["run", "job.sql"]).fails(&["--state"]);
    sandbox.catch_up_with(&variables, &script).succeeds();
    let [(properties, body)] = &broker.take("large_orders")[..] else { panic!("there is one large order") };
    assert_eq!((body.as_str(), *properties.delivery_mode()), (large, Some(2)));
}

fn a_repeated_message_is_dropped_by_its_id(broker: &Broker) {
    let (sandbox, script) = (Sandbox::new(), source(&broker.url, "queue = 'repeats', format = 'csv'"));
    broker.publish("repeats", [("a", "1"), ("a", "1"), ("", "10"), ("", "10"), ("b", "many")]);
    _ = sandbox.catch_up(&script).exits(3, &[]);
    broker.publish("repeats", [("a", "1"), ("a", "100")]);
    _ = sandbox.catch_up(&script);
    assert_eq!(sandbox.query("SELECT * FROM total"), ["4,121"]);
    broker.publish("repeats", [("a", "1")]);
    _ = sandbox.catch_up(&script);
    assert_eq!(broker.take("repeats").len(), 0);
    sandbox
        .catch_up(&format!("{script} CREATE MATERIALIZED VIEW most AS SELECT max(n) FROM s;"))
        .fails(&["does not keep a message"]);
}

fn a_flush_reads_past_the_prefetch_and_acknowledges_all(broker: &Broker) {
    let sandbox = Sandbox::new();
    Sandbox::new().run(&sink(broker, 5000, "queue = 'long'")).succeeds();
    // Inferring the columns takes no message away.
    sandbox.catch_up(&source(&broker.url, "queue = 'long', prefetch = 500").replace("(n INT)", "")).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM total"), ["5000,12497500"]);
    assert_eq!(broker.take("long").len(), 0);
}

fn an_unroutable_row_waits_for_its_queue(broker: &Broker) {
    let (sandbox, script) = (Sandbox::new(), sink(broker, 3, "exchange = 'amq.direct', routing_key = 'k'"));
    sandbox.run(&script).fails(&["routes the key 'k' to no queue"]);
    broker.declare("bound", FieldTable::default());
    broker.with_channel(async |channel| {
        channel
            .queue_bind("bound".into(), "amq.direct".into(), "k".into(), Default::default(), Default::default())
            .await
    });
    sandbox.run(&script).succeeds();
    assert_eq!(broker.take("bound").len(), 3);
    Sandbox::new().run(&sink(broker, 1, "queue = 'absent'")).fails(&["no queue 'absent'"]);
    Sandbox::new().run(&sink(broker, 1, "exchange = 'absent'")).fails(&["no exchange 'absent'"]);
    Sandbox::new().catch_up(&source(&broker.url, "queue = 'absent'")).fails(&["no queue 'absent'"]);
}

fn a_full_queue_delays_rows_and_loses_none(broker: &Broker) {
    let mut limit = FieldTable::default();
    limit.insert("x-max-length".into(), AMQPValue::LongInt(10));
    limit.insert("x-overflow".into(), AMQPValue::LongString("reject-publish".into()));
    broker.declare("small", limit);
    let (sandbox, mut bodies) = (Sandbox::new(), BTreeSet::new());
    let mut tine = sandbox.start(&sink(broker, 30, "queue = 'small'"), &[]);
    assert!(tine.stderr.any(|line| line.contains("may be full")));
    until("every row has come", || {
        bodies.extend(broker.take("small").into_iter().map(|(_, body)| body));
        bodies.len() == 30
    });
}

fn the_password_and_the_certificate_are_checked(broker: &Broker) {
    broker.publish("secure", [("a", r#"{"n":4}"#)]);
    Sandbox::new().catch_up(&source(&broker.tls_url, "queue = 'secure'")).fails(&["certificate", "ca_file"]);
    let (sandbox, trusting) =
        (Sandbox::new(), format!("queue = 'secure', ca_file = '{}'", broker.folder.path("ca.pem").display()));
    sandbox.catch_up(&source(&broker.tls_url, &trusting)).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM total"), ["1,4"]);
    sandbox.write("wrong.sql", source(&broker.url.replace(PASSWORD, "${env:PASSWORD}"), "queue = 'secure'"));
    let ended = sandbox.tine_with(&[("PASSWORD", "guess-91")], &["run", "wrong.sql", "--state", "other"]);
    ended.fails(&["ACCESS_REFUSED"]);
    assert!(!ended.stderr.contains("guess-91"), "{ended:?}");
}

#[test]
#[ignore = "needs RabbitMQ; run tests/services/run"]
fn kills_of_either_side_leave_tine_to_tine_exact() {
    const PIECE: usize = 200;
    let (broker, sandbox) = (Broker::start(), Sandbox::new());
    ["in", "between"].into_iter().for_each(|queue| broker.declare(queue, FieldTable::default()));
    let script = format!(
        "CREATE SOURCE first (n INT) WITH (connector = 'rabbitmq', url = '{0}', queue = 'in', format = 'csv');
         CREATE SINK relay FROM first WITH (connector = 'rabbitmq', url = '{0}', queue = 'between');
         CREATE SOURCE second (n INT) WITH (connector = 'rabbitmq', url = '{0}', queue = 'between');
         CREATE MATERIALIZED VIEW seen AS SELECT n, count(*) AS times FROM second GROUP BY n;
         CREATE MATERIALIZED VIEW progress AS SELECT count(*) FROM seen;",
        broker.url
    );
    let (pieces, tine) = Chaos {
        kills: 6,
        start: &mut || sandbox.start(&format!("{script} SUBSCRIBE TO progress;"), &[]),
        crash: &mut || broker.daemon.restart(),
        feed: &mut |piece| broker.publish("in", (piece * PIECE..).take(PIECE).map(|n| (n.to_string(), n.to_string()))),
        await_piece: &mut |tine, piece| while !tine.line().ends_with(&format!(",1,{}", (piece + 1) * PIECE)) {},
    }
    .run();
    _ = tine.stop(libc::SIGKILL);
    // The first may send some again, which the second then reads.
    (0..2).for_each(|_| _ = sandbox.catch_up(&script).succeeds());
    let rows = pieces * PIECE;
    assert_eq!(sandbox.query("SELECT count(*), max(n), max(times) FROM seen"), [format!("{rows},{},1", rows - 1)]);
    assert_eq!((broker.take("in").len(), broker.take("between").len()), (0, 0));
}
