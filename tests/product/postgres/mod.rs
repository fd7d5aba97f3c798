//! The Postgres protocol, with the `postgres` crate as its client.

mod connections;
mod copy;
mod queries;
mod transactions;
mod values;

use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::harness::{Sandbox, Server};

const BANK: &str = "
    CREATE TABLE accounts (id INT PRIMARY KEY, balance BIGINT NOT NULL);
    CREATE TABLE notes (id INT PRIMARY KEY, note TEXT);
    CREATE MATERIALIZED VIEW total AS SELECT sum(balance) AS balance, count(*) AS accounts FROM accounts;
    CREATE DRPC balance_of(id INT) AS SELECT balance FROM accounts WHERE id = $id;
    INSERT INTO accounts VALUES (1, 100), (2, 50);";

/// It would take hours.
const ENDLESS: &str =
    "SELECT count(*) FROM unnest(range(1000000)) AS a(x), unnest(range(1000000)) AS b(y) WHERE x + y < 0";

/// A server whose topology `bank` is [`BANK`].
struct Bank {
    server: Server,
    sandbox: Sandbox,
}

impl Bank {
    fn open() -> Self {
        Self::open_with(&[], &[])
    }

    fn open_with(args: &[&str], variables: &[(&str, &str)]) -> Self {
        let sandbox = Sandbox::with(&[("bank.sql", BANK)]);
        Self { server: Server::start_with(&sandbox, &[&["bank.sql"], args].concat(), variables), sandbox }
    }

    fn config(&self) -> Config {
        format!("postgres://tine:{}@{}/bank", self.server.token, self.server.pg).parse().unwrap()
    }

    fn client(&self) -> Client {
        self.config().connect(NoTls).unwrap()
    }
}

/// The rows of a simple query as text, with `|` between values.
#[track_caller]
fn rows(client: &mut Client, sql: &str) -> Vec<String> {
    let line = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
        }
        _ => None,
    };
    client.simple_query(sql).unwrap().into_iter().filter_map(line).collect()
}

#[track_caller]
fn refusal<T>(result: Result<T, postgres::Error>) -> postgres::error::DbError {
    let error = result.err().expect("it should fail");
    error.as_db_error().unwrap_or_else(|| panic!("{error:?}")).clone()
}

#[track_caller]
fn sqlstate<T>(result: Result<T, postgres::Error>) -> String {
    refusal(result).code().code().into()
}
