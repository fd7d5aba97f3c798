//! Each step, its plan, and its errors.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tine_engine::trident::*;
use tine_engine::{
    Aggregator, CombinerAggregator, Emitter, Engine, Options, Parameters, ReducerAggregator, Script, Tuple,
};

use crate::{INT, TEXT, call, run, sentences, stored};

fn scores(topology: &TridentTopology, name: &str, rows: &[(&str, i64)]) -> Stream {
    topology.new_stream(name, FixedBatchSpout::new([("who", TEXT), ("score", INT)], 3, rows))
}

const SCORES: [(&str, i64); 6] = [("a", 1), ("b", 5), ("a", 3), ("b", 2), ("b", 4), ("c", 6)];

#[test]
fn it_gives_the_plans_of_the_script() {
    let explain =
        |text: &str| Script::parse("s", text, &Parameters::new()).unwrap().explain(&Options::default()).unwrap();
    let topology = TridentTopology::new();
    let file = Connector::new("file").field("line", TEXT).option("path", "lines.txt").option("format", "text");
    let counts = topology
        .new_stream("lines", file)
        .each(["line"], Split, ["word"])
        .group_by(["word"])
        .persistent_aggregate("counts", [], Count, ["n"]);
    topology
        .new_drpc_stream("words")
        .each(["args"], Split, ["word"])
        .state_query(&counts, ["word"], MapGet, ["n"])
        .filter(["n"], FilterNull)
        .aggregate(["n"], Sum, ["total"]);
    let script = "
        CREATE SOURCE lines (line TEXT) WITH (connector = 'file', path = 'lines.txt', format = 'text');
        counts = lines |> each(split(line) AS word) |> groupBy(word) |> persistentAggregate(count() AS n);
        drpc words |> each(split(args) AS word) |> stateQuery(counts, word) |> filter(n IS NOT NULL)
          |> aggregate(sum(n) AS total);";
    assert_eq!(explain(&topology.build().unwrap().script()), explain(script));
}

#[test]
fn steps_within_a_batch_see_one_batch() {
    let topology = TridentTopology::new();
    let stream = scores(&topology, "scores", &SCORES).name("x").parallelism_hint(4).partition_by(["who"]).global();
    stream.min_by("score").persist("least", []);
    stream.group_by(["who"]).max_by("score").persist("best", []);
    stream.first_n(FirstN::new(2, "score").reversed()).persist("top", []);
    stream.persist("latest", ["who"]);
    let chain = stream.broadcast().batch_global().chained_agg().aggregate(["score"], Min, ["least"]);
    chain.aggregate(["score"], Max, ["most"]).chain_end().persist("ranges", []);
    let totals = stream.group_by(["who"]).persistent_aggregate("totals", ["score"], Sum, ["total"]);
    totals.new_values_stream().persist("history", []);
    let sums = stream.group_by(["who"]).partition_aggregate(["score"], Sum, ["sum"]).filter([], Sql("sum > 4"));
    stream.join(["who"], &sums, ["who"], JoinType::Left).filter(["score", "sum"], Negate(Equals)).persist("joined", []);
    stream.merge([&sums]).persistent_aggregate("merged", [], Count, ["n"]);
    stream.sliding_window(Window::Count(4), Window::Count(2)).aggregate(["score"], Sum, ["sum"]).persist("slid", []);
    let running = run(topology);
    for (state, rows) in [
        ("least", r#"[["a",1],["b",2]]"#),
        ("best", r#"[["a",3],["b",4],["b",5],["c",6]]"#),
        ("top", r#"[["a",3],["b",4],["b",5],["c",6]]"#),
        ("latest", r#"[["a",3],["b",4],["c",6]]"#),
        ("ranges", "[[1,5],[2,6]]"),
        ("history", r#"[["a",4],["b",11],["b",5],["c",6]]"#),
        ("joined", r#"[["a",1,null],["a",3,null],["b",2,6],["b",4,6]]"#),
        ("merged", "[[9]]"),
        ("slid", "[[11],[15],[6]]"),
    ] {
        assert_eq!(stored(&running, state), rows, "{state}");
    }
}

#[test]
fn windows_by_time_follow_the_watermark() {
    let time = DataType::Timestamp(arrow::datatypes::TimeUnit::Microsecond, None);
    let times = ["2026-01-01 00:00:01", "2026-01-01 00:00:59", "2026-01-01 00:01:00"];
    let input = Input::from(FixedBatchSpout::new([("at", time)], 1, times)).watermark("at", Duration::from_secs(1));
    let topology = TridentTopology::new();
    let minutes = topology.new_stream("times", input).tumbling_window(Window::Duration(Duration::from_secs(60)));
    let counts = minutes.persistent_aggregate("counts", [], Count, ["n"]);
    topology.new_drpc_stream("all").state_query(&counts, [], TupleCollectionGet, ["from", "to", "n"]).project(["n"]);
    assert_eq!(call(&run(topology), "all", ""), "[[1],[2]]");
}

#[test]
fn names_and_values_stay_text() {
    let (odd, text) = ("A \"b\"; -- ${c}", "it's ${env:HOME} $${x} \\ \"; DROP\n");
    let topology = TridentTopology::new();
    let state = topology.new_stream(odd, FixedBatchSpout::new([(odd, TEXT)], 1, [text])).persist("select", []);
    topology.new_drpc_stream(odd).state_query(&state, [], TupleCollectionGet, ["From"]).project(["From"]);
    assert_eq!(call(&run(topology), odd, ""), serde_json::json!([[text]]).to_string());
}

fn score(tuple: &Tuple) -> i64 {
    tuple.int(0).unwrap()
}

struct Product;

impl CombinerAggregator for Product {
    type Value = i64;

    fn init(&self, tuple: &Tuple) -> i64 {
        score(tuple)
    }

    fn combine(&self, a: i64, b: i64) -> i64 {
        a * b
    }

    fn zero(&self) -> i64 {
        1
    }
}

struct Digits;

impl ReducerAggregator for Digits {
    type Value = i64;

    fn init(&self) -> i64 {
        0
    }

    fn reduce(&self, digits: i64, tuple: &Tuple) -> i64 {
        digits * 10 + score(tuple)
    }
}

struct Ranked;

impl Aggregator for Ranked {
    type State = Vec<i64>;

    fn init(&self) -> Vec<i64> {
        Vec::new()
    }

    fn aggregate(&self, scores: &mut Vec<i64>, tuple: &Tuple, _: &mut Emitter) {
        scores.push(score(tuple));
    }

    fn complete(&self, mut scores: Vec<i64>, out: &mut Emitter) {
        scores.sort();
        scores.into_iter().zip(1..).for_each(|(score, rank)| out.emit([rank, score]));
    }
}

#[test]
fn users_operations_run_and_a_stream_without_state_runs_too() {
    let (topology, seen) = (TridentTopology::new(), Arc::new(Mutex::new(Vec::new())));
    let (stream, notes) = (scores(&topology, "scores", &SCORES), seen.clone());
    let is_even = filter("is_even", |tuple: &Tuple| score(tuple) % 2 == 0);
    let product = combiner("product", INT, Product);
    stream.filter(["score"], is_even.clone()).persistent_aggregate("even", ["score"], product.clone(), ["p"]);
    stream.filter(["score"], Negate(is_even)).persistent_aggregate("odd", ["score"], product, ["p"]);
    stream.group_by(["who"]).persistent_aggregate("digits", ["score"], reducer("digits", INT, Digits), ["d"]);
    stream.aggregate(["score"], aggregator("ranked", &[INT, INT], Ranked), ["rank", "score"]).persist("ranks", []);
    let note = move |tuple: &Tuple, _: &mut Emitter| {
        notes.lock().unwrap().push(score(tuple));
        Ok(())
    };
    stream.project(["score"]).flat_map(function("note", &[INT], note), []);
    let running = run(topology);
    assert_eq!([stored(&running, "even"), stored(&running, "odd")], ["[[48]]", "[[15]]"]);
    assert_eq!(stored(&running, "digits"), r#"[["a",13],["b",524],["c",6]]"#);
    assert_eq!(stored(&running, "ranks"), "[[1,1],[1,2],[2,3],[2,4],[3,5],[3,6]]");
    seen.lock().unwrap().sort();
    assert_eq!(*seen.lock().unwrap(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn a_mistake_is_reported_at_its_call() {
    type Mistake = fn(&TridentTopology, Stream);
    let mistakes: [(Mistake, &str); 8] = [
        (
            |_, it| _ = it.group_by(["sentense"]),
            "group_by: unknown field \"sentense\"\nhint: did you mean \"sentence\"?",
        ),
        (|_, it| _ = it.each(["sentence"], Split, ["sentence"]), "each: the stream already has a field \"sentence\""),
        (|_, it| _ = it.each([], Split, ["word"]), "each: Split takes 1 field, not []"),
        (|_, it| _ = it.persist("s", []), "persist: there is already a stream, state or sink named \"s\""),
        (|topology, it| _ = topology.new_drpc_stream("f").merge([&it]), "merge: a DRPC stream cannot be"),
        (|_, it| _ = it.state_query(&it.persist("p", ["sentence"]), [], MapGet, []), "has the keys [\"sentence\"]"),
        (
            |topology, _| _ = topology.new_stream("t", FixedBatchSpout::new([("a", INT), ("b", INT)], 1, [[1]])),
            "new_stream: the row [1] should have 2 values",
        ),
        (
            |_, it| {
                let keep = || filter("f", |_: &Tuple| true);
                it.filter([], keep()).filter([], keep());
            },
            "filter: there are two operations named \"f\"",
        ),
    ];
    for (mistake, expected) in mistakes {
        let topology = TridentTopology::new();
        mistake(&topology, topology.new_stream("s", sentences(1, &["a"])));
        let error = topology.build().err().expect(expected).to_string();
        assert!(error.starts_with(file!()) && error.contains(expected), "{error}");
    }
}

#[test]
fn a_wrong_type_is_reported_at_its_call_on_submission() {
    let topology = TridentTopology::new();
    let stream = topology.new_stream("s", sentences(1, &["a", "b"]));
    let (line, _) = (line!(), stream.persistent_aggregate("sum", ["sentence"], Sum, ["sum"]));
    let error = Engine::scratch(Options::default()).submit_topology("t", topology.build().unwrap()).err().unwrap();
    assert!(error.to_string().starts_with(&format!("{}:{line}:", file!())), "{error}");
}

#[test]
fn one_topology_cannot_replace_the_code_of_another() {
    let engine = Engine::scratch(Options::default());
    let submit = |name, keep: Predicate| {
        let topology = TridentTopology::new();
        topology.new_drpc_stream("f").filter([], keep);
        engine.submit_topology(name, topology.build()?)
    };
    let all = filter("keep", |_: &Tuple| true);
    let first = submit("first", all.clone()).unwrap();
    let error = submit("second", filter("keep", |_: &Tuple| false)).err().unwrap().to_string();
    assert!(error.starts_with("topology \"first\" has another operation named \"keep\""), "{error}");
    assert_eq!(call(&first, "f", "x"), r#"[["x"]]"#);
    submit("second", all).unwrap();
}
