//! Scalars, filters and table functions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tine_engine::arrow::array::{AsArray, Int64Array};
use tine_engine::arrow::datatypes::{DataType, Int64Type};
use tine_engine::{Arguments, Emitter, Engine, Failure, Tuple};

use super::{json, options, refuses, register_words, started};
use crate::harness::Sandbox;

const LINES: &str = "CREATE SOURCE lines (id INT, line TEXT) WITH (connector = 'http');";

#[test]
fn a_table_function_means_the_same_in_sql_pipelines_and_calls() {
    let engine = Engine::scratch(options());
    register_words(&engine);
    let views = "
        CREATE MATERIALIZED VIEW joined AS SELECT id, w, n FROM lines, words(lines.line) AS r(w, n);
        each = lines |> each(words(line) AS (w, n)) |> project(id, w, n) |> persist();
        flat = lines |> flatMap(id, words(line) AS (w, n)) |> persist();
        mapped = lines |> map(id, words(line)) |> persist();
        CREATE MATERIALIZED VIEW padded AS
          SELECT id, word, ordinality FROM lines LEFT JOIN LATERAL words(line) WITH ORDINALITY ON true;
        CREATE MATERIALIZED VIEW total AS SELECT count(*) FROM lines, words(upper(line));
        drpc longest |> each(words(args)) |> maxBy(length) |> project(word);
        INSERT INTO lines VALUES (1, 'to bee'), (2, NULL), (3, 'or');";
    let topology = started(&engine, &format!("{LINES} {views}"));
    for view in ["joined", "each", "flat", "mapped"] {
        let rows = json(&topology, &format!("SELECT * FROM {view} ORDER BY 1, 2"));
        assert_eq!(rows, r#"[[1,"bee",3],[1,"to",2],[3,"or",2]]"#, "{view}");
    }
    let padded = json(&topology, "SELECT * FROM padded ORDER BY 1, 3");
    assert_eq!(padded, r#"[[1,"to",1],[1,"bee",2],[2,null,null],[3,"or",1]]"#);
    assert_eq!(json(&topology, "SELECT * FROM total"), "[[3]]");
    assert_eq!(json(&topology, "CALL longest('a ccc bb')"), r#"[["ccc"]]"#);
    assert!(topology.call_quickly("longest", Arguments::Text("a")).is_none(), "a user's code may block");
    engine.register_function("split", &[("piece", DataType::Utf8)], |_: &Tuple, out: &mut Emitter| {
        out.emit(["mine"]);
        Ok(())
    });
    assert_eq!(json(&topology, "SELECT * FROM split('a b')"), r#"[["mine"]]"#);
    assert_eq!(json(&topology, "SELECT sum(length) FROM joined, words(w || ' a')"), "[[10]]");
}

#[test]
fn a_row_that_fails_is_set_aside_whole_and_alone() {
    let engine = Engine::scratch(options());
    register_words(&engine);
    let script = "kept = lines |> each(words(line)) |> project(word) |> persist();
        INSERT INTO lines VALUES (1, 'a'), (2, 'x fail'), (3, 'x panic'), (4, 'b'), (5, 'x narrow'), (6, 'x huge'), (7, 'c');";
    let topology = started(&engine, &format!("{LINES} {script}"));
    assert_eq!(json(&topology, "SELECT * FROM kept ORDER BY 1"), r#"[["a"],["b"],["c"]]"#);
    let rejects = topology.query("SELECT origin, raw, reason FROM tine_rejects ORDER BY raw").unwrap();
    let expected = [
        "kept (x fail) words() failed: no such word",
        "kept (x huge) words() failed: it gave 1099511627776, which does not fit INT",
        "kept (x narrow) words() failed: it emitted 1 values, and not 2",
        "kept (x panic) words() failed: it panicked: at the word",
    ];
    assert_eq!(rejects.tuples().map(|row| format!("{} {} {}", row[0], row[1], row[2])).collect::<Vec<_>>(), expected);
    refuses(&topology, "SELECT * FROM words('fail')", "no such word");
}

#[test]
fn scalars_and_filters_are_never_run_while_planning() {
    let (engine, runs) = (Engine::scratch(options()), Arc::new(AtomicUsize::new(0)));
    let counted = runs.clone();
    engine.register_scalar("share", &[DataType::Int64], DataType::Int64, move |arguments| {
        counted.fetch_add(1, Relaxed);
        let parts = arguments[0].as_primitive::<Int64Type>().iter();
        Ok(Arc::new(parts.map(|parts| Some(12 / parts?)).collect::<Int64Array>()))
    });
    engine.register_filter("isLong", |tuple: &Tuple| tuple.text("line").unwrap().len() > 1);
    let views =
        "CREATE MATERIALIZED VIEW shares AS SELECT id, share(id), share(6) AS two FROM lines WHERE islong(line);
                 piped = lines |> each(isLong(line)) |> project(id) |> persist();";
    let topology = started(&engine, &format!("{LINES} {views} EXPLAIN SELECT share(1);"));
    assert_eq!(runs.load(Relaxed), 0);
    topology.execute("INSERT INTO lines VALUES (3, 'aa'), (0, 'aa'), (4, 'aa'), (1, 'a'), (2, NULL)").unwrap();
    assert_eq!(json(&topology, "SELECT * FROM shares ORDER BY id"), "[[3,4,2],[4,3,2]]");
    assert_eq!(json(&topology, "SELECT * FROM piped ORDER BY id"), "[[0],[3],[4]]");
    let rejects = json(&topology, "SELECT origin, split_part(reason, '(', 1) FROM tine_rejects ORDER BY 1, 2");
    assert_eq!(rejects, r#"[["piped","islong"],["shares","islong"],["shares","share"]]"#);
    let grouped = "SELECT share(two), count(*) FROM shares GROUP BY share(two) ORDER BY share(two)";
    assert_eq!(json(&topology, grouped), "[[6,2]]");
    let joined =
        "SELECT a.id, b.id FROM shares a JOIN shares b ON share(a.id) = b.id AND share(b.id) > a.two + b.two - 1";
    assert_eq!(json(&topology, joined), "[[4,3]]");
    let nested = "SELECT id FROM shares s WHERE EXISTS (SELECT 1 FROM piped WHERE piped.id = share(s.id) + 1)";
    assert_eq!(json(&topology, nested), "[[4]]");
    refuses(&topology, "SELECT share(1, 2)", "share");
    refuses(&topology, "SELECT shaer(1)", "share");
}

#[test]
fn values_of_each_type_come_back_as_they_went_in() {
    let engine = Engine::scratch(options());
    let topology = started(&engine, "SELECT 1");
    let values = [
        "true",
        "-3::SMALLINT",
        "1.5::REAL",
        "'NaN'::DOUBLE",
        "-12345678901234567890.05::DECIMAL(30, 2)",
        "'é'",
        "decode('00ff', 'hex')",
        "DATE '2024-02-29'",
        "TIME '01:02:03.000004'",
        "TIMESTAMP '2024-02-29 01:02:03.000004'",
        "TIMESTAMPTZ '2024-02-29 01:02:03+02'",
        "INTERVAL '1 month 2 days 3 seconds'",
        "[[1], NULL, []]",
        "named_struct('a', ['x'], 'b', NULL::INT)",
        "NULL::INT",
    ];
    for value in values {
        let given = topology.query(&format!("SELECT {value}")).unwrap();
        let echo = |tuple: &Tuple, out: &mut Emitter| -> Result<(), Failure> {
            out.emit(tuple.values());
            Ok(())
        };
        engine.register_function("echo", &[("same", given.columns[0].data_type.clone())], echo);
        assert_eq!(json(&topology, &format!("SELECT same FROM echo({value})")), given.to_json_arrays(), "{value}");
    }
}

#[test]
fn misuse_is_refused_when_it_is_planned() {
    let engine = Engine::scratch(options());
    register_words(&engine);
    engine.register_filter("keep", |_: &Tuple| true);
    let topology = started(&engine, &format!("{LINES} CREATE TABLE notes (note TEXT);"));
    refuses(
        &topology,
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM notes, words(note)",
        "words() needs input that only",
    );
    refuses(
        &topology,
        "CREATE MATERIALIZED VIEW v AS SELECT * FROM notes WHERE keep()",
        "keep() needs input that only",
    );
    refuses(&topology, "SELECT words('a')", "words() gives rows");
    refuses(&topology, "v = lines |> each(words(line) AS w) |> persist()", "gives 2 fields, but has 1 names");
    refuses(&topology, "v = lines |> each(words(line) AS (id, n)) |> persist()", "already has a field \"id\"");
    refuses(&started(&Engine::scratch(engine.options().clone()), "SELECT 1"), "SELECT wodrs(1)", "words");
    refuses(&started(&Engine::scratch(options()), "SELECT 1"), "SELECT * FROM words('a')", "unknown function");
}

#[test]
fn a_program_without_the_function_can_query_its_views_but_not_feed_them() {
    let sandbox = Sandbox::new();
    let script = "counts = lines |> each(words(line)) |> groupBy(word) |> persistentAggregate(count() AS n);
                  drpc split |> each(words(args));";
    let engine = Engine::open(&sandbox.path("state"), options()).unwrap();
    register_words(&engine);
    drop(started(&engine, &format!("{LINES} {script} INSERT INTO lines VALUES (1, 'a a');")));
    drop(engine);
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,2"]);
    for statement in ["INSERT INTO lines VALUES (2, 'a')", "CALL split('a')"] {
        sandbox
            .tine(&["query", statement, "--state", "state"])
            .fails(&["words() is a Rust function", "not registered"]);
    }

    let engine = Engine::open(&sandbox.path("state"), options()).unwrap();
    engine.register_function("words", &[("word", DataType::Int64)], |_: &Tuple, _: &mut Emitter| Ok(()));
    let topology = engine.topology("job").unwrap();
    refuses(&topology, "CALL split('a')", "gives other types");
    let updates = topology.subscription("counts", None).unwrap();
    refuses(&topology, "INSERT INTO lines VALUES (2, 'a')", "gives other types");
    let error = updates.last().unwrap().err().expect("a subscriber hears of a failure");
    assert!(error.to_string().contains("gives other types"), "{error}");
    register_words(&engine);
    topology.resume().unwrap();
    assert_eq!(json(&started(&engine, "INSERT INTO lines VALUES (3, 'a')"), "SELECT * FROM counts"), r#"[["a",3]]"#);
}
