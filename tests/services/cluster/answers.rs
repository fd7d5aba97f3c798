//! Each kind of operator gives on a cluster what it gives on one machine.

use std::fmt::Write;

use super::harness::Cluster;

const ROWS: usize = 40_000;
const SCRIPT: &str = "
    CREATE SOURCE bids (id BIGINT, item BIGINT, price BIGINT, note TEXT, ts TIMESTAMP,
        WATERMARK FOR ts AS ts - INTERVAL '1' DAY) WITH (connector = 'file', path = 'bids', format = 'json', follow = true, idle_timeout = '1 h');
    CREATE SOURCE prices (item BIGINT PRIMARY KEY, price BIGINT) WITH (connector = 'file', path = 'prices.csv', follow = true, idle_timeout = '1 h');
    CREATE TABLE items (item BIGINT PRIMARY KEY, shelf BIGINT);
    CREATE MATERIALIZED VIEW notes AS SELECT id, note FROM bids;
    CREATE MATERIALIZED VIEW total AS SELECT count(*) AS n, count(DISTINCT item) AS items, sum(price) AS price FROM bids;
    CREATE MATERIALIZED VIEW latest AS SELECT * FROM prices;
    CREATE MATERIALIZED VIEW shelves AS
        SELECT shelf, count(*) AS n, min(price) AS least FROM bids LEFT JOIN items USING (item) GROUP BY shelf;
    CREATE MATERIALIZED VIEW best AS SELECT item, id FROM bids
        QUALIFY row_number() OVER (PARTITION BY item ORDER BY price DESC, id) <= 2;
    CREATE MATERIALIZED VIEW dearest AS SELECT id, price FROM bids ORDER BY price DESC, id LIMIT 5;
    CREATE MATERIALIZED VIEW steps AS SELECT id, lag(price) OVER (PARTITION BY item ORDER BY id) AS before FROM bids;
    CREATE MATERIALIZED VIEW days AS SELECT window_start, item % 7 AS kind, count(*) AS n
        FROM HOP(bids, ts, INTERVAL '1' DAY, INTERVAL '2' DAY) GROUP BY window_start, item % 7 EMIT ON WINDOW CLOSE;
    CREATE MATERIALIZED VIEW visits AS SELECT item, window_start, count(*) AS n
        FROM SESSION(bids, ts, INTERVAL '2' HOUR, item) GROUP BY item, window_start, window_end;
    CREATE DRPC note(id BIGINT) AS SELECT note FROM notes WHERE id = $id;";
const QUERIES: [&str; 12] = [
    "SELECT count(*), count(DISTINCT note), sum(length(note)) FROM notes",
    "SELECT * FROM total",
    "SELECT * FROM latest",
    "SELECT * FROM shelves",
    "SELECT * FROM best",
    "SELECT * FROM dearest",
    "SELECT count(before), sum(id * before) FROM steps",
    "SELECT * FROM days",
    "SELECT * FROM visits",
    "SELECT * FROM late_comer",
    "SELECT origin, regexp_replace(position, '.*/', ''), raw FROM tine_rejects",
    "CALL note(31234)",
];

fn bids(round: usize) -> String {
    let (mut random, mut lines) = (fastrand::Rng::with_seed(round as u64), String::new());
    for id in round * ROWS..(round + 1) * ROWS {
        let (item, price, ts) =
            (random.u32(..500), random.u32(..10_000), chrono::DateTime::from_timestamp(id as i64 * 10, 0).unwrap());
        let note: String = std::iter::repeat_with(|| random.alphanumeric()).take(60).collect();
        let price = if id % 9_999 == 7 { "\"dear\"".into() } else { price.to_string() };
        writeln!(lines, r#"{{"id":{id},"item":{item},"price":{price},"note":"{note}","ts":"{}"}}"#, ts.to_rfc3339())
            .unwrap();
    }
    lines
}

#[test]
#[ignore = "needs ZooKeeper"]
fn three_workers_answer_as_one_machine_does() {
    let cluster = Cluster::start(3);
    let sandbox = &cluster.sandbox;
    sandbox.write("prices.csv", "item,price\n");
    sandbox.write("bids/all.jsonl", "");
    cluster.submit("shop", SCRIPT, 3);
    let alone = crate::harness::Server::start(sandbox, &["shop.sql"]);
    let on_both = |sql: &str| {
        [&cluster.nimbus().url, &alone.url].map(|url| {
            let token = if *url == alone.url { &alone.token } else { &cluster.nimbus().token };
            let args = ["query", sql, "--server", url, "--topology", "shop", "--format", "csv"];
            let mut rows: Vec<_> =
                sandbox.tine_with(&[("TINE_TOKEN", token)], &args).succeeds().lines().map(String::from).collect();
            rows.sort();
            rows
        })
    };
    for (round, workers) in [(0, "3"), (1, "2"), (2, "4")] {
        cluster.tine(&["rebalance", "shop", "-n", workers]).succeeds();
        sandbox.append("bids/all.jsonl", bids(round));
        sandbox
            .append("prices.csv", (0..120_000).map(|at| format!("{},{at}\n", at % 1000 + round)).collect::<String>());
        let items: Vec<_> = (round * 100..(round + 1) * 100).map(|item| format!("({item}, {})", item % 9)).collect();
        on_both(&format!(
            "INSERT INTO items VALUES {}; DELETE FROM items WHERE item % 11 = {round}; FLUSH",
            items.join(", ")
        ));
    }
    on_both(
        "CREATE MATERIALIZED VIEW late_comer AS SELECT left(note, 1) AS initial, count(*) AS n FROM notes GROUP BY 1",
    );
    on_both("UPDATE items SET shelf = shelf + 1");
    for sql in QUERIES {
        let [spread, together] = on_both(sql);
        assert!(together.len() > 1, "{sql} gives nothing");
        assert!(spread == together, "{sql} differs: {:?}", spread.iter().zip(&together).find(|(a, b)| a != b));
    }
}
