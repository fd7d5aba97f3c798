//! What a watermark has passed is no longer stored.

use tine_engine::Options;

use crate::database::Database;

/// The entries that are left once a sink has taken the query's rows, over one event a second.
fn entries_after(seconds: usize, query: &str) -> usize {
    let rows: Vec<String> = (0..seconds).map(|second| format!("{},{second}", second % 5)).collect();
    let database = Database::new(Options::default(), true);
    let script = format!(
        "CREATE SOURCE e (k INT, s BIGINT, ts AS to_timestamp(s), WATERMARK FOR ts AS ts - INTERVAL '2' SECOND)
           WITH (connector = 'fixed', batch_size = 25, rows = '{}');
         CREATE SINK out AS {query} WITH (connector = 'blackhole');
         FLUSH",
        rows.join("\n")
    );
    database.execute(&script).unwrap();
    database.stored_entries()
}

#[test]
fn windowed_state_does_not_grow_with_the_input() {
    let tumble = "TUMBLE(e, ts, INTERVAL '10' SECOND)";
    for query in [
        &format!("SELECT window_end, k, count(DISTINCT s), median(s) FROM {tumble} GROUP BY 1, 2 EMIT ON WINDOW CLOSE"),
        &format!("SELECT * FROM {tumble} QUALIFY rank() OVER (PARTITION BY window_end ORDER BY k) <= 2"),
        &format!("SELECT sum(s) OVER (PARTITION BY window_end ORDER BY s) FROM {tumble}"),
        &format!("SELECT a.s, b.s AS t FROM {tumble} a LEFT JOIN {tumble} b USING (window_end, k)"),
        "SELECT max(s) FROM HOP(e, ts, INTERVAL '5' SECOND, INTERVAL '10' SECOND) GROUP BY window_start",
        "SELECT count(*) FROM CUMULATE(e, ts, INTERVAL '5' SECOND, INTERVAL '10' SECOND) GROUP BY window_start, window_end",
        "SELECT count(*) FROM SESSION(e, ts, INTERVAL '2' SECOND, k) GROUP BY k, window_start, window_end",
        "SELECT a.s FROM e a LEFT JOIN e b ON a.k = b.k AND b.ts > a.ts AND b.ts < a.ts + INTERVAL '7' SECOND",
    ] {
        assert_eq!(entries_after(500, query), entries_after(50, query), "{query}");
    }
}

#[test]
fn state_without_a_window_is_kept() {
    let query = "SELECT s, count(*) FROM e GROUP BY s";
    assert_eq!(entries_after(500, query) - entries_after(50, query), 450);
}
