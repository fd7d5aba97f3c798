//! What EXPLAIN shows. Each rewrite is next to a case in which it must not fire.
//!
//! After a deliberate change, run with `INSTA_UPDATE=always` and read the difference in `snapshots/`.

use tine_engine::Options;

use crate::database::Database;

const SCHEMA: &str = "
    CREATE SOURCE lines (line TEXT) WITH (connector = 'fixed', rows = 'a');
    CREATE SOURCE bids (item INT, price INT, ts TIMESTAMP, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)
      WITH (connector = 'fixed', rows = '1,1,2024-01-01');
    CREATE TABLE items (item INT PRIMARY KEY, seller TEXT, reserve INT);
    counts = lines |> each(split(line) AS word) |> groupBy(word) |> persistentAggregate(count() AS n);
    total = lines |> persistentAggregate(count() AS lines);";

/// Each statement defines `x`. Its plan is shown from there on, without the tables that it reads.
fn explained(statements: &[&str]) -> String {
    let explain = |statement: &&str| {
        let database = Database::new(Options::default(), false);
        let lines = database.execute(&format!("{SCHEMA} {statement}; EXPLAIN x")).unwrap().concat();
        let own = lines.iter().skip_while(|line| line.starts_with(' ') || !line.ends_with(" x"));
        own.fold(format!("> {statement}\n"), |text, line| text + line + "\n")
    };
    statements.iter().map(explain).collect::<Vec<_>>().join("\n")
}

fn views(queries: &[&str]) -> String {
    let statements: Vec<String> =
        queries.iter().map(|query| format!("CREATE MATERIALIZED VIEW x AS {query}")).collect();
    explained(&statements.iter().map(String::as_str).collect::<Vec<_>>())
}

#[test]
fn both_spellings_of_word_count() {
    insta::assert_snapshot!(explained(&[
        "CREATE MATERIALIZED VIEW x AS SELECT word, count(*) AS n FROM lines, unnest(split(line)) AS t(word) GROUP BY word",
        "x = lines |> each(split(line) AS word) |> groupBy(word) |> persistentAggregate(count() AS n)",
    ]));
}

#[test]
fn filters_move_down_only_where_they_keep_their_meaning() {
    insta::assert_snapshot!(views(&[
        "SELECT item, count(*) AS n FROM bids GROUP BY item HAVING item > 5 AND count(*) > 1",
        "SELECT seller FROM bids JOIN items USING (item) WHERE price > 9 AND price >= reserve",
        "SELECT price FROM bids LEFT JOIN items USING (item) WHERE seller IS NULL",
        "SELECT item, window_end FROM SESSION(bids, ts, INTERVAL '1' MINUTE, item) WHERE price > 9",
    ]));
}

#[test]
fn only_input_that_grows_gets_the_smaller_state() {
    insta::assert_snapshot!(views(&[
        "SELECT max(price) AS best, count(DISTINCT item) AS items FROM bids",
        "SELECT max(reserve) AS best FROM items",
        "SELECT price FROM bids ORDER BY price DESC LIMIT 3 OFFSET 1",
        "SELECT reserve FROM items ORDER BY reserve DESC LIMIT 3",
    ]));
}

#[test]
fn an_upper_bound_on_a_rank_is_a_top_n() {
    insta::assert_snapshot!(views(&[
        "SELECT item, price FROM bids QUALIFY row_number() OVER (PARTITION BY item ORDER BY price DESC) <= 3",
        "SELECT * FROM (SELECT price, rank() OVER (ORDER BY price) AS place FROM bids) WHERE place = 1",
        "SELECT * FROM (SELECT price, rank() OVER (ORDER BY price) AS place FROM bids) WHERE place > 3",
        "SELECT price FROM (SELECT price, rank() OVER (PARTITION BY item ORDER BY ts) AS place FROM bids) WHERE place < 3",
    ]));
}

#[test]
fn sliding_windows_share_panes_if_their_aggregates_can_be_merged() {
    let hop = "FROM HOP(bids, ts, INTERVAL '2' SECOND, INTERVAL '10' SECOND) GROUP BY window_end";
    insta::assert_snapshot!(views(&[
        &format!("SELECT window_end, count(*) AS n {hop} EMIT ON WINDOW CLOSE"),
        &format!("SELECT window_end, median(price) AS middle {hop}"),
    ]));
}

#[test]
fn a_join_frees_its_rows_only_if_time_bounds_it_both_ways() {
    let join = "SELECT a.price FROM bids a JOIN bids b ON a.item = b.item AND b.ts > a.ts";
    insta::assert_snapshot!(views(&[&format!("{join} AND b.ts < a.ts + INTERVAL '1' MINUTE"), join]));
}

#[test]
fn common_subqueries_are_one_join() {
    insta::assert_snapshot!(views(&[
        "SELECT seller FROM items i WHERE NOT EXISTS (SELECT 1 FROM bids b WHERE b.item = i.item)",
        "SELECT seller FROM items WHERE reserve IN (SELECT price FROM bids)",
        "SELECT seller FROM items i WHERE reserve < (SELECT max(price) FROM bids b WHERE b.item = i.item)",
    ]));
}

#[test]
fn a_function_looks_up_the_keys_that_it_is_given() {
    insta::assert_snapshot!(explained(&[
        "drpc x |> each(split(args) AS word) |> stateQuery(counts, word) |> filter(n IS NOT NULL) |> stateQuery(total)",
        "drpc x |> stateQuery(counts, args AS word) |> filter(n IS NULL)",
        "CREATE DRPC x AS SELECT n FROM (SELECT $args AS word) r LEFT JOIN counts c ON r.word = c.word AND n > 1",
        "CREATE DRPC x AS SELECT sum(reserve) AS owed FROM items WHERE seller = $args",
        "CREATE DRPC x AS SELECT n FROM counts WHERE word > $args",
    ]));
}
