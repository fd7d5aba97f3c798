use std::error::Error;
use std::io::{Read, Write};

use bytes::BytesMut;
use postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::{Bank, rows, sqlstate};

/// Each type, and a value in the text and binary forms that PostgreSQL 15 gives.
const VALUES: &str = include_str!("values.tsv");

/// A value of any type, as it is on the wire.
#[derive(Debug)]
struct Raw(Vec<u8>, Format);

impl ToSql for Raw {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(&self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.1
    }

    to_sql_checked!();
}

impl FromSql<'_> for Raw {
    fn from_sql(_: &Type, raw: &[u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(raw.into(), Format::Binary))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

fn text(value: &str) -> Raw {
    Raw(value.into(), Format::Text)
}

#[test]
fn every_type_goes_both_ways_in_both_formats() {
    let bank = Bank::open();
    let mut client = bank.client();
    for line in VALUES.lines() {
        let [of, shown, hex] = line.split('\t').collect::<Vec<_>>().try_into().unwrap();
        let binary: Vec<u8> =
            (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect();
        client.batch_execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (v {of})")).unwrap();
        let values = [Some(text(shown)), Some(Raw(binary.clone(), Format::Binary)), None];
        let inserted = client.execute("INSERT INTO t VALUES ($1), ($2), ($3)", &[&values[0], &values[1], &values[2]]);
        assert_eq!(inserted.unwrap_or_else(|error| panic!("{line}: {error:?}")), 3);
        client.batch_execute(&format!("INSERT INTO t VALUES ('{shown}')")).unwrap();
        for format in ["text", "csv", "binary"] {
            let mut data = Vec::new();
            client.copy_out(&format!("COPY t TO STDOUT (FORMAT {format})")).unwrap().read_to_end(&mut data).unwrap();
            client.batch_execute("DELETE FROM t").unwrap();
            let mut copy = client.copy_in(&format!("COPY t FROM STDIN (FORMAT {format})")).unwrap();
            copy.write_all(&data).unwrap();
            copy.finish().unwrap_or_else(|error| panic!("{line} as {format}: {error:?}"));
        }
        let select = "SELECT v FROM t ORDER BY v IS NULL";
        assert_eq!(rows(&mut client, select), [shown, shown, shown, "NULL"], "{of}");
        let given: Vec<_> = client
            .query(select, &[])
            .unwrap()
            .iter()
            .map(|row| row.get::<_, Option<Raw>>(0).map(|raw| raw.0))
            .collect();
        assert_eq!(given, [vec![Some(binary); 3], vec![None]].concat(), "{line}");
    }
}

#[test]
fn what_postgresql_lacks_is_widened_or_json() {
    let bank = Bank::open();
    let (mut client, select) = (bank.client(), "SELECT 1::TINYINT, {x: 'a'}, [[1], [2, 3]], NULL");
    let statement = client.prepare(select).unwrap();
    let types: Vec<&str> = statement.columns().iter().map(|column| column.type_().name()).collect();
    assert_eq!(types, ["int2", "json", "json", "text"]);
    assert_eq!(rows(&mut client, select), [r#"1|{"x":"a"}|[[1],[2,3]]|NULL"#]);
}

#[test]
fn a_parameter_is_taken_exactly_or_refused() {
    let bank = Bank::open();
    let mut client = bank.client();
    client.batch_execute("CREATE TABLE t (price DECIMAL(5, 2), at TIMESTAMP)").unwrap();
    client.execute("INSERT INTO t VALUES (1.01, $1)", &[&text("2024-03-01 12:00:00+09")]).unwrap();
    assert_eq!(rows(&mut client, "SELECT at FROM t"), ["2024-03-01 12:00:00"]);
    for (bound, count) in [("1.009", 1), ("1.01", 0), ("1.00999999999999999", 1), ("-1E+10", 1)] {
        assert_eq!(client.execute("SELECT * FROM t WHERE price > $1", &[&text(bound)]).unwrap(), count, "{bound}");
    }
    assert_eq!(rows(&mut client, "SELECT '90'::INTERVAL"), ["00:01:30"]);
    assert_eq!(sqlstate(client.simple_query(r"SELECT '\xzz'::BYTEA")), "22P02");
    let by_id = "SELECT * FROM accounts WHERE id = $1";
    assert_eq!(sqlstate(client.query(by_id, &[&text("one")])), "22P02");
    assert_eq!(sqlstate(client.query(by_id, &[&text("4000000000")])), "22003");
    assert_eq!(sqlstate(client.query(by_id, &[&Raw(vec![1], Format::Binary)])), "22P03");
    assert_eq!(sqlstate(client.query("SELECT $1", &[&Raw(vec![0xff], Format::Text)])), "22021");
}
