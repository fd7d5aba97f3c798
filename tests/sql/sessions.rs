//! Prepared statements, transactions, bulk rows and subscriptions, through the library.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, StringArray};
use tine_engine::{
    Arguments, Engine, Error, Options, Outcome, Phase, Quick, Session, Status, Stop, Subscription, Topology, type_name,
};

const BANK: &str = "
    CREATE TABLE accounts (id INT PRIMARY KEY, owner TEXT, balance BIGINT NOT NULL DEFAULT 7);
    CREATE INDEX ON accounts (owner);
    CREATE TABLE moves (amount INT);
    CREATE MATERIALIZED VIEW total AS SELECT sum(balance) AS n FROM accounts;
    INSERT INTO accounts VALUES (1, 'ann', 10), (2, 'bob', 20);";

fn bank() -> Arc<Topology> {
    let topology = Engine::scratch(Options::default()).topology("bank").unwrap();
    topology.execute(BANK).unwrap();
    topology
}

fn texts(values: &[&str]) -> Vec<ArrayRef> {
    values.iter().map(|value| Arc::new(StringArray::from(vec![*value])) as ArrayRef).collect()
}

fn try_with(session: &mut Session, sql: &str, arguments: &[&str]) -> Result<String, Error> {
    let (prepared, mut shown) = (session.prepare(sql, &[])?, String::new());
    session.execute(&prepared, &texts(arguments), &Stop::default(), &mut |outcome| match outcome {
        Outcome::Rows(rows) => shown = rows.to_json_arrays(),
        Outcome::Written(rows) => shown = rows.to_string(),
        _ => {}
    })?;
    Ok(shown)
}

#[track_caller]
fn ask(session: &mut Session, statements: &str) -> String {
    statements.split(';').map(|sql| try_with(session, sql, &[]).unwrap()).last().unwrap()
}

#[test]
fn arguments_take_the_types_that_their_places_imply() {
    let session = &mut Session::new(bank());
    for (sql, types, arguments, answer) in [
        ("INSERT INTO accounts VALUES ($1, $2, $3)", "INT TEXT BIGINT", &["3", "${x}'", "30"][..], "1"),
        ("UPDATE accounts SET balance = $1 WHERE id = $2", "BIGINT INT", &["31", "3"], "1"),
        ("SELECT owner, balance FROM accounts WHERE id = $1", "INT", &["3"], r#"[["${x}'",31]]"#),
        ("SELECT id FROM accounts ORDER BY id LIMIT $1", "BIGINT", &["2"], "[[1],[2]]"),
        ("SELECT $1::INT + 1, upper($2), [$1::INT], '${y}'", "INT TEXT", &["1", "a"], r#"[[2,"A",[1],"${y}"]]"#),
        ("DELETE FROM accounts WHERE id IN ($1, $2)", "INT INT", &["1", "3"], "2"),
    ] {
        let inferred: Vec<String> = session.prepare(sql, &[]).unwrap().parameters().iter().map(type_name).collect();
        assert_eq!((&*inferred.join(" "), &*try_with(session, sql, arguments).unwrap()), (types, answer), "{sql}");
    }
}

#[test]
fn a_prepared_statement_is_quick_and_follows_the_catalog() {
    let session = &mut Session::new(bank());
    let select = session.prepare("SELECT balance FROM accounts WHERE id = $1", &[]).unwrap();
    let two: [ArrayRef; 1] = [Arc::new(Int64Array::from(vec![2]))];
    let answer = |session: &mut Session| loop {
        match session.execute_quickly(&select, &two) {
            Some(Ok(Quick::Rows(rows))) => break rows.to_json_arrays(),
            _ => _ = session.execute(&select, &two, &Stop::default(), &mut drop).unwrap(),
        }
    };
    assert_eq!(answer(session), "[[20]]");
    ask(
        session,
        "DROP TABLE accounts CASCADE; CREATE TABLE accounts (balance BIGINT, id INT); INSERT INTO accounts VALUES (5, 2)",
    );
    assert_eq!(answer(session), "[[5]]");
}

#[test]
fn errors_have_their_sqlstates() {
    let session = &mut Session::new(bank());
    for (sql, code) in [
        ("SELEC 1", "42601"),
        ("SELECT * FROM nowhere", "42P01"),
        ("SELECT nothing FROM accounts", "42703"),
        ("SELECT nofunction(1)", "42883"),
        ("CREATE TABLE moves (n INT)", "42P07"),
        ("SELECT 1 / (id - 1) FROM accounts", "22012"),
        ("SELECT 2147483647::INT + id FROM accounts", "22003"),
        ("SELECT owner::INT FROM accounts", "22P02"),
        ("INSERT INTO accounts VALUES (3, 'cy', NULL)", "23502"),
        ("UPDATE accounts SET id = 1", "23505"),
        ("INSERT INTO total VALUES (1)", "42809"),
        ("DROP TABLE accounts", "2BP01"),
    ] {
        let error = try_with(session, sql, &[]).unwrap_err();
        assert_eq!(error.code(), code, "{error}");
    }
}

#[test]
fn a_transaction_reads_its_own_writes_and_commits_them_in_one_txid() {
    let topology = bank();
    let (own, other) = (&mut Session::new(topology.clone()), &mut Session::new(topology.clone()));
    let before = topology.txid();
    ask(own, "BEGIN; INSERT INTO moves VALUES (5), (5); UPDATE accounts SET owner = 'bob' WHERE id = 1");
    (0..40).for_each(|_| _ = ask(own, "UPDATE accounts SET balance = balance + 1 WHERE owner = 'bob'"));
    ask(own, "SAVEPOINT kept; DELETE FROM moves; DELETE FROM accounts; ROLLBACK TO kept");
    assert_eq!(ask(own, "SELECT id, balance FROM accounts WHERE owner = 'bob'"), "[[1,50],[2,60]]");
    assert_eq!(ask(own, "SELECT (SELECT count(*) FROM moves), n FROM total"), "[[2,30]]");
    assert_eq!(ask(other, "SELECT count(*) FROM moves"), "[[0]]");
    ask(own, "COMMIT");
    assert_eq!(ask(other, "SELECT (SELECT count(*) FROM moves), n FROM total"), "[[2,110]]");
    assert_eq!(topology.txid(), before + 1);

    ask(own, "BEGIN; DELETE FROM moves");
    try_with(own, "SELECT 1 / (id - 1) FROM accounts", &[]).unwrap_err();
    assert_eq!((own.phase(), try_with(own, "SELECT 1", &[]).unwrap_err().code()), (Phase::Failed, "25P02"));
    assert_eq!(ask(own, "COMMIT; SELECT count(*) FROM moves"), "[[2]]");
}

#[test]
fn only_a_change_to_the_same_row_is_a_conflict() {
    for (first, meanwhile, conflicts) in [
        ("BEGIN; UPDATE accounts SET balance = 0 WHERE id = 1", "UPDATE accounts SET balance = 1 WHERE id = 2", false),
        ("BEGIN; UPDATE accounts SET balance = 10 WHERE id = 1", "UPDATE accounts SET owner = 'x' WHERE id = 1", true),
        ("BEGIN; SELECT * FROM accounts; INSERT INTO accounts VALUES (1, 'a', 1)", "DELETE FROM accounts", true),
        ("INSERT INTO moves VALUES (1); BEGIN; DELETE FROM moves", "DELETE FROM moves", true),
        ("INSERT INTO moves VALUES (1); BEGIN; DELETE FROM moves", "INSERT INTO moves VALUES (2)", false),
        ("BEGIN; INSERT INTO moves VALUES (1)", "CREATE OR REPLACE TABLE moves (amount TEXT)", true),
        (
            "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT * FROM total; INSERT INTO moves VALUES (1)",
            "DELETE FROM accounts",
            true,
        ),
    ] {
        let topology = bank();
        let session = &mut Session::new(topology.clone());
        ask(session, first);
        topology.execute(meanwhile).unwrap();
        assert_eq!(session.commit().err().map(|error| error.code()), conflicts.then_some("40001"), "{first}");
    }
}

#[test]
fn transfers_from_many_clients_keep_the_total_at_every_txid() {
    let topology = bank();
    let transfer = || {
        let session = &mut Session::new(topology.clone());
        for _ in 0..25 {
            while {
                ask(
                    session,
                    "BEGIN; INSERT INTO moves VALUES (1); UPDATE accounts SET balance = balance - 1 WHERE id = 1",
                );
                ask(session, "UPDATE accounts SET balance = balance + 1 WHERE id = 2");
                session.commit().is_err()
            } {}
            let balanced =
                "SELECT n, (SELECT balance FROM accounts WHERE id = 2) - (SELECT count(*) FROM moves) FROM total";
            assert_eq!(ask(session, balanced), "[[30,20]]");
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(transfer)));
    assert_eq!(ask(&mut Session::new(topology.clone()), "SELECT balance FROM accounts"), "[[-90],[120]]");
}

#[test]
fn rows_in_bulk_get_casts_and_defaults() {
    let topology = bank();
    let session = &mut Session::new(topology.clone());
    let ids = |ids: Vec<&str>| vec![Arc::new(StringArray::from(ids)) as ArrayRef];
    assert_eq!(session.load("accounts", &["id".into()], ids(vec!["3", "4"])).unwrap(), 2);
    assert_eq!(session.load("accounts", &["id".into()], ids(vec!["5", "six"])).unwrap_err().code(), "22P02");
    let body = b"{\"id\":7}\n{\"id\":\"x\"}\n{\"id\":8,\"balance\":1}\n";
    let first = topology.ingest("accounts", Some("json"), body.into(), Some("k")).unwrap();
    let again = topology.ingest("accounts", Some("json"), body.into(), Some("k")).unwrap();
    assert_eq!((first.rows, first.rejected, again.is_repeat, again.txid), (2, 1, true, first.txid));
    assert!(matches!(topology.ingest("accounts", None, b"{}".into(), Some("k")), Err(Error::KeyReused(_))));
    assert_eq!(ask(session, "SELECT id, balance FROM accounts WHERE id > 2"), "[[3,7],[4,7],[7,7],[8,1]]");
    assert_eq!(ask(session, "SELECT count(*) FROM tine_rejects"), "[[1]]");
}

#[test]
fn an_http_source_takes_rows_only_for_a_reader_and_cannot_be_replayed() {
    let topology = Engine::scratch(Options::default()).topology("t").unwrap();
    let send = || topology.ingest("lines", Some("text"), b"a\nb\n".into(), None);
    topology.execute("CREATE SOURCE lines (line TEXT) WITH (connector = 'http')").unwrap();
    assert!(send().unwrap_err().to_string().contains("nothing reads"));
    topology.execute("CREATE MATERIALIZED VIEW n AS SELECT count(*) FROM lines").unwrap();
    assert_eq!(send().unwrap().rows, 2);
    let refusal = topology.execute("CREATE MATERIALIZED VIEW m AS SELECT max(line) FROM lines").err().unwrap();
    assert!(refusal.to_string().contains("backfill = false"), "{refusal}");
}

#[test]
fn a_call_ends_at_its_deadline() {
    let topology = bank();
    topology
        .execute("CREATE DRPC slow AS SELECT count(*) FROM range(100000) a, range(100000) b WHERE $args = ''")
        .unwrap();
    let outcome = topology.call_until("slow", Arguments::Text(""), &Stop::after(Duration::from_millis(20)));
    assert!(matches!(outcome, Err(Error::TimedOut)));
    assert!(topology.call_quickly("slow", Arguments::Text("")).is_none());
}

fn updates(subscription: &mut Subscription) -> Vec<(bool, String)> {
    let update = || subscription.poll().unwrap();
    let without_txid = |json: String, txid: u64| json.replace(&format!("[{txid},"), "[");
    std::iter::from_fn(update).map(|it| (it.is_snapshot, without_txid(it.rows.to_json_arrays(), it.txid))).collect()
}

#[test]
fn a_subscription_resumes_after_a_restart_until_its_log_is_ended() {
    let (folder, now) = (tempfile::tempdir().unwrap(), Arc::new(AtomicI64::new(0)));
    let open = || {
        let now = now.clone();
        let options = Options { clock: Arc::new(move || now.load(Relaxed)), ..Options::default() };
        Engine::open(folder.path(), options).unwrap().topology("bank").unwrap()
    };
    let topology = open();
    topology.execute(BANK).unwrap();
    assert_eq!(updates(&mut topology.subscription("total", None).unwrap()), [(true, "[[1,30]]".into())]);
    let seen = topology.txid();
    topology.execute("DELETE FROM accounts WHERE id = 1; INSERT INTO moves VALUES (1)").unwrap();
    topology.set_status(Status::Inactive).unwrap();
    drop(topology);

    let topology = open();
    assert_eq!(topology.status(), Status::Inactive);
    topology.execute("INSERT INTO accounts VALUES (3, 'cy', 1)").unwrap();
    let missed = [(false, "[[-1,30],[1,20]]".into()), (false, "[[-1,20],[1,21]]".into())];
    assert_eq!(updates(&mut topology.subscription("total", Some(seen)).unwrap()), missed);
    now.store(2 * 3600 * 1_000_000, Relaxed);
    topology.tidy().unwrap();
    assert_eq!(updates(&mut topology.subscription("total", Some(seen)).unwrap()), [(true, "[[1,21]]".into())]);
}

#[test]
fn a_subscriber_that_falls_off_the_log_is_told_its_txid() {
    let topology = Engine::scratch(Options::default()).topology("t").unwrap();
    topology.execute("CREATE TABLE t (id INT PRIMARY KEY, body TEXT)").unwrap();
    let mut subscription = topology.subscription("t", None).unwrap();
    let seen = subscription.poll().unwrap().unwrap().txid;
    for digit in 0..6 {
        topology.execute(&format!("INSERT INTO t VALUES (1, repeat('{digit}', 8000000))")).unwrap();
    }
    assert!(matches!(subscription.poll(), Err(Error::Lagged { txid }) if txid == seen));
}

#[test]
fn a_report_counts_rows_where_they_pass() {
    // A write is answered a moment before its commit is counted.
    let topology = bank();
    let report = std::iter::repeat_with(|| topology.report()).take(1_000_000).find(|it| it.commits > 0).unwrap();
    let of = |owner: &str| report.components.iter().filter(|it| it.owner == owner).collect::<Vec<_>>();
    assert_eq!((report.commits, of("accounts")[0].is_spout, of("accounts")[0].activity.emitted), (1, true, 2));
    assert!(of("total").iter().any(|it| it.activity.executed == 2 && it.state_bytes > 0), "{report:#?}");
}
