use super::{AT, Postgres, Tine};

#[test]
#[ignore = "needs PostgreSQL and openssl; run tests/services/run"]
fn each_sslmode_checks_what_it_promises() {
    let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    let root = |name| format!("{request} -subj /CN={name} -keyout {name}.key -out {name}.crt");
    let leaf = format!(
        "{request} -subj /CN=db -keyout data/server.key -out data/server.crt -CA root.crt -CAkey root.key \
         -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    );
    let (secure, plain) =
        (Postgres::start_with(&[&root("root"), &root("other"), &leaf], &["--ssl=on"]), Postgres::start());
    let script = format!("CREATE TABLE t (id INT PRIMARY KEY) WITH ({AT})");
    let cases = [
        (&secure, "127.0.0.1", "disable", "", Ok("f")),
        (&secure, "127.0.0.1", "prefer", "", Ok("t")),
        (&secure, "127.0.0.1", "require", "", Ok("t")),
        (&secure, "127.0.0.1", "require", "other.crt", Err("certificate")),
        (&secure, "127.0.0.1", "verify-ca", "root.crt", Ok("t")),
        (&secure, "127.0.0.1", "verify-ca", "other.crt", Err("certificate")),
        (&secure, "localhost", "verify-full", "root.crt", Ok("t")),
        (&secure, "127.0.0.1", "verify-full", "root.crt", Err("not valid for name")),
        (&secure, "localhost", "verify-full", "", Err("certificate")),
        (&plain, "127.0.0.1", "require", "", Err("does not support TLS")),
    ];
    secure.run("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    for (postgres, host, mode, root, outcome) in cases {
        let root =
            if root.is_empty() { root.into() } else { format!("&sslrootcert={}", postgres.path(root).display()) };
        let url = format!("{}?sslmode={mode}{root}", postgres.url.replace("127.0.0.1", host));
        let tine = Tine { url: &url, ..Tine::of(postgres) };
        match outcome {
            Err(message) => tine.run(&script).fails(&[message]),
            Ok(is_encrypted) => {
                let own =
                    "SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'tine'";
                postgres.await_rows(own, &[]);
                let _running = tine.start(&script, &[]);
                postgres.await_rows("SELECT state FROM pg_stat_replication", &["streaming"]);
                postgres.await_rows(own, &[is_encrypted; 2]);
            }
        }
    }
}
