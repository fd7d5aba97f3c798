use super::{AT, Postgres, Tine};

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn upserts_follow_the_sinks_key_and_not_the_querys() {
    let postgres = Postgres::start();
    let tine = Tine::of(&postgres);
    let (_server, mut client) = tine.serve(&format!(
        "CREATE TABLE seat (person TEXT PRIMARY KEY, chair INT);
         CREATE SINK chairs AS SELECT chair, person FROM seat WITH ({AT}, primary_key = 'chair');
         CREATE SINK sides AS SELECT nullif(chair % 2, 0) AS side, count(*) AS n FROM seat GROUP BY 1 WITH ({AT});
         CREATE SINK total AS SELECT sum(chair) AS n FROM seat WITH ({AT});"
    ));
    let steps: [(&str, [&[&str]; 3]); 5] = [
        ("INSERT INTO seat VALUES ('a', 1), ('b', 2)", [&["1,a", "2,b"], &["1,1", "NULL,1"], &["3"]]),
        ("UPDATE seat SET chair = 3 - chair", [&["1,b", "2,a"], &["1,1", "NULL,1"], &["3"]]),
        ("UPDATE seat SET chair = 3 WHERE person = 'a'", [&["1,b", "3,a"], &["1,2"], &["4"]]),
        ("INSERT INTO seat VALUES ('c', 4)", [&["1,b", "3,a", "4,c"], &["1,2", "NULL,1"], &["8"]]),
        ("UPDATE seat SET chair = 6 WHERE person = 'b'", [&["3,a", "4,c", "6,b"], &["1,1", "NULL,2"], &["13"]]),
    ];
    for (statement, tables) in steps {
        client.batch_execute(statement).unwrap();
        for (table, rows) in ["chairs", "sides", "total"].into_iter().zip(tables) {
            postgres.await_rows(&format!("SELECT * FROM {table} ORDER BY 1"), rows);
        }
    }
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn an_existing_table_keeps_its_own_columns_and_names_stay_names() {
    let postgres = Postgres::start();
    postgres.run(
        r#"CREATE SCHEMA "S;"; CREATE TABLE loose (k int);
           CREATE TABLE "S;"."a""; DROP TABLE loose; --" (own text DEFAULT 'new', "V ""x" jsonb, k bigint PRIMARY KEY);
           INSERT INTO "S;"."a""; DROP TABLE loose; --" VALUES ('old', NULL, 1)"#,
    );
    let url = format!("jdbc:postgresql://127.0.0.1:{}/postgres", postgres.port);
    let script = format!(
        r#"CREATE TABLE t (k INT PRIMARY KEY, "V ""x" TEXT[]); INSERT INTO t VALUES (1, ['\.']), (2, ['''); --']);
           CREATE SINK s FROM t WITH ('connector' = 'jdbc', 'url' = '{url}', 'username' = 'app',
             'password' = '{}', 'table-name' = 'S;.a"; DROP TABLE loose; --');"#,
        super::server::PASSWORD
    );
    Tine::of(&postgres).run(&script).succeeds();
    let rows = postgres.rows(r#"SELECT * FROM "S;"."a""; DROP TABLE loose; --" ORDER BY k"#);
    assert_eq!(rows, [r#"old,["\\."],1"#, r#"new,["'); --"],2"#]);

    let sink = |table: &str| Tine::of(&postgres).run(&format!("{table}; CREATE SINK loose FROM t WITH ({AT});"));
    sink("CREATE TABLE t (k INT PRIMARY KEY)").fails(&[r#"needs a primary key or a unique index on ("k")"#]);
    sink("CREATE TABLE t (j INT PRIMARY KEY)").fails(&[r#"column "j" does not exist"#]);
    sink("CREATE TABLE t (k INT)").fails(&["changes and removes rows", "primary_key"]);
}

#[test]
#[ignore = "needs PostgreSQL; run tests/services/run"]
fn an_older_state_or_a_dropped_table_is_an_error() {
    let postgres = Postgres::start();
    let tine = Tine::of(&postgres);
    let script = format!(
        "CREATE SOURCE lines (line TEXT) WITH (connector = 'file', path = 'in'); CREATE SINK out FROM lines WITH ({AT});"
    );
    let add = |tine: &Tine, name: &str| {
        tine.sandbox.write(&format!("in/{name}"), name);
        tine.run(&script)
    };
    add(&tine, "a").succeeds();
    tine.roll_back(|| ["b", "c", "d", "e"].into_iter().for_each(|name| _ = add(&tine, name).succeeds()));
    tine.run(&script).fails(&["older copy"]);
    assert_eq!(postgres.rows("SELECT * FROM out ORDER BY 1"), ["a", "b", "c", "d", "e"]);

    let tine = Tine::of(&postgres);
    add(&tine, "f").succeeds();
    postgres.run("DROP TABLE out");
    add(&tine, "g").fails(&["has lost what was published"]);
}
