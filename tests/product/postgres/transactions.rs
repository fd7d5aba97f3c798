use super::{Bank, rows, sqlstate};

#[test]
fn a_commit_shows_two_tables_and_their_views_at_once() {
    let bank = Bank::open();
    let (mut writer, mut reader) = (bank.client(), bank.client());
    let both = "SELECT (SELECT balance FROM accounts WHERE id = 1), (SELECT count(*) FROM notes), balance FROM total";
    writer.batch_execute("BEGIN").unwrap();
    assert_eq!(writer.execute("UPDATE accounts SET balance = balance + $1 WHERE id = 1", &[&5i64]).unwrap(), 1);
    assert_eq!(writer.execute("INSERT INTO notes VALUES ($1, $2)", &[&1, &"interest"]).unwrap(), 1);
    assert_eq!(rows(&mut writer, both), ["105|1|150"]);
    assert_eq!(rows(&mut reader, both), ["100|0|150"]);
    writer.batch_execute("COMMIT").unwrap();
    assert_eq!(rows(&mut reader, both), ["105|1|155"]);
}

#[test]
fn a_rollback_an_error_or_a_lost_client_discards_the_writes() {
    let bank = Bank::open();
    let mut client = bank.client();
    client.batch_execute("BEGIN; DELETE FROM accounts; ROLLBACK").unwrap();
    assert_eq!(sqlstate(client.batch_execute("DELETE FROM accounts; SELECT 1 / 0")), "22012");
    assert_eq!(sqlstate(client.batch_execute("BEGIN; DELETE FROM accounts; SELECT absent FROM notes")), "42703");
    assert_eq!(sqlstate(client.batch_execute("SELECT 1")), "25P02");
    client.batch_execute("COMMIT").unwrap();
    bank.client().batch_execute("BEGIN; DELETE FROM accounts").unwrap();
    assert_eq!(rows(&mut client, "SELECT * FROM total"), ["150|2"]);
}

#[test]
fn a_savepoint_recovers_from_an_error() {
    let bank = Bank::open();
    let mut client = bank.client();
    let mut outer = client.transaction().unwrap();
    outer.batch_execute("INSERT INTO notes VALUES (1, 'kept')").unwrap();
    let mut inner = outer.transaction().unwrap();
    assert_eq!(sqlstate(inner.batch_execute("INSERT INTO notes VALUES (2, 'lost'); SELECT 1 / 0")), "22012");
    inner.rollback().unwrap();
    outer.commit().unwrap();
    assert_eq!(rows(&mut client, "SELECT note FROM notes"), ["kept"]);
}

#[test]
fn the_second_of_two_changes_to_a_row_is_a_conflict() {
    let bank = Bank::open();
    let mut clients = [bank.client(), bank.client()];
    for client in &mut clients {
        client.batch_execute("BEGIN; UPDATE accounts SET balance = balance - 60 WHERE id = 1").unwrap();
    }
    clients[0].batch_execute("COMMIT").unwrap();
    assert_eq!(sqlstate(clients[1].batch_execute("COMMIT")), "40001");
    assert_eq!(rows(&mut clients[1], "CALL balance_of(1)"), ["40"]);
}

#[test]
fn isolation_and_read_only_modes_hold() {
    let bank = Bank::open();
    let (mut reader, mut writer) = (bank.client(), bank.client());
    let mut sees_a_later_commit = |begin: &str| {
        let before = rows(&mut reader, &format!("{begin}; SELECT balance FROM total"));
        writer.batch_execute("UPDATE accounts SET balance = balance + 1").unwrap();
        rows(&mut reader, "SELECT balance FROM total; COMMIT") != before
    };
    assert!(!sees_a_later_commit("BEGIN ISOLATION LEVEL REPEATABLE READ"));
    assert!(!sees_a_later_commit("BEGIN; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE"));
    assert!(sees_a_later_commit("BEGIN"));
    assert!(!sees_a_later_commit("SET SESSION CHARACTERISTICS AS TRANSACTION ISOLATION LEVEL SERIALIZABLE; BEGIN"));
    assert_eq!(sqlstate(writer.batch_execute("BEGIN READ ONLY; DELETE FROM accounts")), "25006");
}

#[test]
fn without_begin_a_view_shows_the_writes_before_it() {
    let bank = Bank::open();
    let script = "INSERT INTO accounts VALUES (3, 1); SELECT accounts FROM total;
                  INSERT INTO notes VALUES (1, 'a'); CREATE MATERIALIZED VIEW noted AS SELECT count(*) FROM notes;
                  CREATE VIEW again AS SELECT * FROM noted; SELECT * FROM again";
    assert_eq!(rows(&mut bank.client(), script), ["3", "1"]);
}
