//! The Postgres protocol, with PostgreSQL's own clients at their default settings.

use std::process::Command;

use crate::harness::{Ended, Process, Sandbox, Server};

struct Shop {
    server: Server,
    sandbox: Sandbox,
}

impl Shop {
    fn open(files: &[(&str, &str)]) -> Self {
        let sandbox = Sandbox::with(&[files, &[("shop.sql", include_str!("shop.sql"))]].concat());
        Self { server: Server::start(&sandbox, &["shop.sql"]), sandbox }
    }

    fn url(&self) -> String {
        format!("postgres://tine:{}@{}/shop", self.server.token, self.server.pg)
    }

    fn run(&self, program: &str, args: &[&str]) -> Ended {
        let mut command = Command::new(program);
        // A zone other than the server's must change no value.
        command.current_dir(self.sandbox.path("")).args(args).env("TZ", "Asia/Seoul");
        Process::start(command).finish()
    }
}

#[test]
#[ignore = "needs psql; run tests/services/run"]
fn psql_describes_copies_and_queries() {
    let shop =
        Shop::open(&[("session.psql", include_str!("session.psql")), ("items.csv", "a,b,c\n1,2,\"ink, blue\"\n")]);
    let ended = shop.run("psql", &["-X", "--echo-all", "-v", "ON_ERROR_STOP=1", "-f", "session.psql", &shop.url()]);
    insta::assert_snapshot!(ended.succeeds());
    // Their later columns differ from one psql to the next.
    for (command, start) in [("\\l", "shop|tine|UTF8|"), ("\\du", "tine|Superuser"), ("\\df+", "public|price_of|")] {
        assert!(shop.run("psql", &["-XAtc", command, &shop.url()]).succeeds().starts_with(start), "{command}");
    }
}

#[test]
#[ignore = "needs pgbench and psql; run tests/services/run"]
fn pgbench_writes_and_reads_in_each_of_its_modes() {
    let script = "\\set id random(1, 1000)
                  INSERT INTO events VALUES (now(), [CAST(:id AS TEXT)]);
                  SELECT name FROM items WHERE id = :id AND shop = 1;";
    let shop = Shop::open(&[("script", script)]);
    for mode in ["simple", "extended", "prepared"] {
        shop.run("pgbench", &["-n", "-M", mode, "-c", "8", "-t", "10", "-f", "script", &shop.url()]).succeeds();
    }
    assert_eq!(shop.run("psql", &["-XAtc", "SELECT count(*) FROM events", &shop.url()]).succeeds(), "240\n");
}

#[test]
#[ignore = "needs psycopg; run tests/services/run"]
fn psycopg_works() {
    let shop = Shop::open(&[("client.py", include_str!("with_psycopg.py"))]);
    let python = std::env::var("TINE_TEST_PSYCOPG_PYTHON").unwrap();
    assert_eq!(shop.run(&python, &["client.py", &shop.url()]).succeeds(), "done\n");
}

#[test]
#[ignore = "needs Java and the JDBC driver; run tests/services/run"]
fn jdbc_works() {
    let shop = Shop::open(&[("WithJdbc.java", include_str!("WithJdbc.java"))]);
    let (driver, url) =
        (std::env::var("TINE_TEST_JDBC").unwrap(), format!("jdbc:postgresql://{}/shop", shop.server.pg));
    assert_eq!(shop.run("java", &["-cp", &driver, "WithJdbc.java", &url, &shop.server.token]).succeeds(), "done\n");
}
