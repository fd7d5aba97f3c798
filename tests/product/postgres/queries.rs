use std::io::{BufRead, Read};

use postgres::NoTls;
use postgres::error::ErrorPosition;
use postgres::fallible_iterator::FallibleIterator;

use super::{Bank, refusal, rows, sqlstate};

#[test]
fn an_error_has_its_code_hint_and_position() {
    let bank = Bank::open();
    let mut client = bank.client();
    let error = refusal(client.simple_query("SELECT 'é'; SELECT balanse FROM accounts"));
    assert_eq!((error.code().code(), error.position()), ("42703", Some(&ErrorPosition::Original(20))));
    assert!(error.hint().unwrap().contains("balance"), "{error:?}");
    assert_eq!(sqlstate(client.prepare("SELEC 1")), "42601");
    assert_eq!(sqlstate(client.execute("INSERT INTO accounts VALUES (3, $1)", &[&None::<i64>])), "23502");
    assert_eq!(rows(&mut client, "; -- nothing"), [""; 0]);
}

#[test]
fn a_prepared_statement_follows_the_data_but_not_a_new_shape() {
    let bank = Bank::open();
    let mut client = bank.client();
    let select = client.prepare("SELECT * FROM notes WHERE id = $1").unwrap();
    assert!(client.query(&select, &[&1]).unwrap().is_empty());
    client.execute("INSERT INTO notes VALUES (1, $1)", &[&"'); DROP TABLE notes; ${x}"]).unwrap();
    assert_eq!(client.query_one(&select, &[&1]).unwrap().get::<_, &str>(1), "'); DROP TABLE notes; ${x}");
    assert_eq!(client.query_one("CALL balance_of($1)", &[&2]).unwrap().get::<_, i64>(0), 50);
    client.batch_execute("DROP TABLE notes; CREATE TABLE notes (id INT, note DATE)").unwrap();
    assert_eq!(refusal(client.query(&select, &[&1])).message(), "cached plan must not change result type");
    client.batch_execute("DEALLOCATE ALL").unwrap();
    assert_eq!(sqlstate(client.query(&select, &[&1])), "26000");
}

#[test]
fn a_portal_gives_its_rows_in_parts_between_other_statements() {
    let bank = Bank::open();
    let mut client = bank.client();
    let mut transaction = client.transaction().unwrap();
    let portal = transaction.bind("SELECT x FROM unnest(range(200000)) AS t(x)", &[]).unwrap();
    let mut seen = transaction.query_portal(&portal, 10).unwrap();
    assert_eq!(seen.len(), 10);
    transaction.execute("INSERT INTO notes VALUES (1, 'meanwhile')", &[]).unwrap();
    seen.extend(transaction.query_portal(&portal, 0).unwrap());
    let mut seen: Vec<i64> = seen.iter().map(|row| row.get(0)).collect();
    seen.sort();
    assert!(seen.into_iter().eq(0..200_000));
    let abandoned = transaction.bind("SELECT x FROM unnest(range(200000)) AS t(x)", &[]).unwrap();
    transaction.query_portal(&abandoned, 1).unwrap();
    transaction.commit().unwrap();
    assert_eq!(rows(&mut client, "SELECT note FROM notes"), ["meanwhile"]);
}

#[test]
fn a_subscription_streams_until_it_is_cancelled() {
    let bank = Bank::open();
    let (mut plain, mut copying, mut writer) = (bank.client(), bank.client(), bank.client());
    let tokens = [plain.cancel_token(), copying.cancel_token()];
    let mut changes = plain.query_raw("SUBSCRIBE TO total", [0; 0]).unwrap();
    let mut change = || changes.next().unwrap().map(|row| (row.get::<_, i64>("diff"), row.get::<_, i64>("balance")));
    assert_eq!(change(), Some((1, 150)));
    writer.batch_execute("INSERT INTO accounts VALUES (3, 1)").unwrap();
    let mut both = [change(), change()];
    both.sort();
    assert_eq!(both, [Some((-1, 150)), Some((1, 151))]);

    tokens[0].cancel_query(NoTls).unwrap();
    assert_eq!(sqlstate(changes.next()), "57014");

    let (mut lines, mut line) = (copying.copy_out("COPY (SUBSCRIBE TO total) TO STDOUT CSV").unwrap(), String::new());
    lines.read_line(&mut line).unwrap();
    assert!(line.ends_with(",1,151,3\n"), "{line}");
    tokens[1].cancel_query(NoTls).unwrap();
    assert!(lines.read_to_string(&mut line).is_err());
    drop(lines);
    assert_eq!(rows(&mut copying, "SELECT 1"), ["1"]);
}

#[test]
fn settings_belong_to_the_connection_and_follow_its_transactions() {
    let bank = Bank::open();
    let mut client = bank.client();
    let mut after = |sql: &str| rows(&mut client, &format!("{sql}; SHOW application_name")).concat();
    assert_eq!(after("SET application_name TO 'a'"), "a");
    assert_eq!(after("BEGIN; SET application_name = b; ROLLBACK"), "a");
    assert_eq!(after("BEGIN; SET LOCAL application_name = c"), "c");
    assert_eq!(after("COMMIT"), "a");
    assert_eq!(after("DISCARD ALL"), "");
    assert_eq!(sqlstate(client.batch_execute("SET TIME ZONE 'Asia/Seoul'")), "0A000");
    assert_eq!(sqlstate(client.batch_execute("SET statement_timeout = soon")), "22023");
    assert!(rows(&mut client, "SET workers = 3; SHOW SETTINGS").contains(&"workers|3".into()));
}

#[test]
fn the_catalog_lists_what_is_defined_now() {
    let bank = Bank::open();
    let mut client = bank.client();
    let tables = "SELECT table_name FROM information_schema.tables WHERE table_type = $1 ORDER BY 1";
    let tables = client.prepare(tables).unwrap();
    client.batch_execute(r#"CREATE TABLE "it's ''odd""" (price DECIMAL(8, 2) NOT NULL, tags TEXT[])"#).unwrap();
    let names: Vec<String> = client.query(&tables, &[&"BASE TABLE"]).unwrap().iter().map(|row| row.get(0)).collect();
    assert_eq!(names, ["accounts", "it's ''odd\"", "notes"]);
    let columns = "SELECT column_name, data_type, is_nullable, numeric_scale FROM information_schema.columns
                   WHERE table_name = 'it''s ''''odd\"' ORDER BY ordinal_position";
    assert_eq!(rows(&mut client, columns), ["price|numeric|NO|2", "tags|ARRAY|YES|NULL"]);
    let keys = "SELECT key_column_usage.column_name, constraint_type FROM information_schema.table_constraints t
                JOIN information_schema.key_column_usage USING (constraint_name) WHERE t.table_name = 'notes'";
    assert_eq!(rows(&mut client, keys), ["id|PRIMARY KEY"]);
    assert!(client.query_one("SELECT version()", &[]).unwrap().get::<_, &str>("version").starts_with("PostgreSQL 15"));
}

#[test]
fn a_users_own_names_hide_the_catalogs() {
    let bank = Bank::open();
    let script = "CREATE TABLE pg_policy (relacl TEXT[]); CREATE FUNCTION version() RETURNS INT RETURN 7;
                  INSERT INTO pg_policy VALUES (['a', 'b']);
                  SELECT version(), current_schema, array_to_string(relacl, '+') FROM pg_policy";
    assert_eq!(rows(&mut bank.client(), script), ["7|public|a+b"]);
}

#[test]
fn a_killed_topology_ends_its_connections() {
    let bank = Bank::open();
    let mut client = bank.client();
    bank.server.json("POST /api/v1/topology/bank/kill/0", "");
    assert!(client.simple_query("SELECT * FROM accounts").is_err());
    assert_eq!(sqlstate(bank.config().connect(NoTls)), "3D000");
}
