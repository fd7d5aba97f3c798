//! SIGKILL at random moments changes no result.
//!
//! `TINE_TEST_KILLS` is the number of kills, and `TINE_TEST_SEED` picks the input and the moments.
//! Each round starts on an empty folder, and is killed and rerun until it reaches the end of its input.

use std::time::Instant;

use fastrand::Rng;

use crate::harness::{Process, Sandbox, setting};

const FILES: usize = 6;
const ORDERS_PER_FILE: usize = 500;
/// A txid takes at least half a megabyte of a file, so long records make many txids of little work.
const PADDING_BYTES: usize = 10_000;
/// The most txids that a run commits before it is killed.
const TXIDS_MAX: usize = 6;

const SCRIPT: &str = "
    SET batch_time_ms = 0;
    CREATE TABLE scrap (n INT);
    INSERT INTO scrap VALUES (1);
    DROP TABLE scrap;
    CREATE TABLE bonuses (shop INT, bonus INT);
    INSERT INTO bonuses VALUES (0, 1), (1, 10), (2, 100);
    UPDATE bonuses SET bonus = bonus + 1;
    CREATE SOURCE orders (ts TIMESTAMP, shop INT, customer TEXT, amount INT, WATERMARK FOR ts AS ts)
      WITH (connector = 'file', path = 'orders', format = 'csv', timestamp_unit = 's');
    CREATE MATERIALIZED VIEW progress AS SELECT count(*) AS n FROM orders;
    CREATE MATERIALIZED VIEW spending AS
      SELECT shop, customer, count(*) AS n, sum(amount) AS total, max(amount) AS most FROM orders GROUP BY 1, 2;
    CREATE MATERIALIZED VIEW shops AS
      SELECT shop, count(DISTINCT total) AS totals, min(total) AS least FROM spending GROUP BY shop;
    CREATE MATERIALIZED VIEW joined AS
      SELECT customer, s.shop, total - least + coalesce(bonus, 0) AS lead
      FROM spending s JOIN shops ON shops.shop = s.shop LEFT JOIN bonuses b ON b.shop = s.shop;
    CREATE MATERIALIZED VIEW best AS
      SELECT shop, customer, total FROM spending
      QUALIFY row_number() OVER (PARTITION BY shop ORDER BY total DESC, customer) <= 3;
    CREATE MATERIALIZED VIEW minutes AS
      SELECT window_start, shop, sum(1000 / amount) AS s
      FROM HOP(orders, ts, INTERVAL '1' MINUTE, INTERVAL '3' MINUTE) GROUP BY 1, 2 EMIT ON WINDOW CLOSE;
    CREATE MATERIALIZED VIEW visits AS
      SELECT window_start, window_end, shop, count(*) AS n
      FROM SESSION(orders, ts, INTERVAL '20' SECOND, shop) GROUP BY 1, 2, 3;";

/// Added halfway through a round, so that kills also land in a backfill.
const ADDED: &str = "
    CREATE MATERIALIZED VIEW added AS SELECT customer, sum(amount) AS total FROM orders GROUP BY customer;";

fn results(sandbox: &Sandbox) -> Vec<String> {
    let views = ["bonuses", "progress", "spending", "shops", "joined", "best", "minutes", "visits", "added"];
    let selects = views.map(|view| format!("SELECT * FROM {view};")).concat();
    sandbox.query(&format!("{selects} SELECT origin, position, raw FROM tine_rejects; SHOW TABLES"))
}

/// Times only rise, so that no row is late wherever the txids are cut. Some amounts cannot be read, and some are 0.
fn write_orders(sandbox: &Sandbox, random: &mut Rng) {
    let (mut time, padding) = (1_700_000_000, "x".repeat(PADDING_BYTES));
    for file in 0..FILES {
        let order = |_| {
            time += random.u32(1..4);
            let amount = if random.u8(..200) == 0 { "lots".into() } else { random.u32(..300).to_string() };
            format!("{time},{},c{},{amount},{padding}\n", random.u8(..6), random.u8(..40))
        };
        let orders: String = (0..ORDERS_PER_FILE).map(order).collect();
        sandbox.write(&format!("orders/{file:03}.csv"), format!("ts,shop,customer,amount,padding\n{orders}"));
    }
}

/// Its subscription prints a line as each txid commits, which is how a kill is aimed.
fn start(sandbox: &Sandbox, with_added: bool, workers: usize) -> Process {
    let script = format!("{SCRIPT} {} SUBSCRIBE TO progress;", if with_added { ADDED } else { "" });
    sandbox.start(&script, &["--drain", "--workers", &workers.to_string()])
}

/// The count that a line of the subscription announces.
fn announced(line: &str) -> Option<usize> {
    line.split_once(",1,")?.1.parse().ok()
}

#[test]
fn a_run_that_is_killed_and_resumed_equals_an_undisturbed_one() {
    let (kills, seed) = (setting("TINE_TEST_KILLS", 25), setting("TINE_TEST_SEED", 1));
    let (mut random, sandbox) = (Rng::with_seed(seed), Sandbox::new());
    write_orders(&sandbox, &mut random);

    let began = Instant::now();
    let mut undisturbed = start(&sandbox, true, 2);
    undisturbed.line();
    let mut start_up = began.elapsed();
    let txids = undisturbed.finish().exits(3, &[]).lines().filter_map(announced).count();
    assert!(txids > 50, "{txids} txids are too few to cause compaction");
    let txid_time = (began.elapsed() - start_up) / txids as u32;
    let expected = results(&sandbox);

    let (mut killed, mut killed_starting, mut rounds) = (0, 0, 0);
    while killed < kills {
        sandbox.remove("state");
        let (mut durable, mut workers) = (0, 0);
        loop {
            workers = (workers + random.usize(..3)) % 4 + 1;
            let (began, with_added) = (Instant::now(), durable > FILES * ORDERS_PER_FILE / 2);
            let mut run = start(&sandbox, with_added || killed >= kills, workers);
            let mut printed = Vec::new();
            let ended = if killed >= kills {
                run.finish()
            } else {
                let mut delay_max = start_up;
                if random.u8(..3) > 0 {
                    printed.extend(run.stdout.next());
                    (start_up, delay_max) = (began.elapsed(), txid_time);
                    printed.extend(run.stdout.by_ref().take(random.usize(..2 * TXIDS_MAX)));
                }
                std::thread::sleep(delay_max.mul_f64(random.f64()));
                run.stop(libc::SIGKILL)
            };
            let context = format!("seed {seed}, after {killed} kills");
            printed.extend(ended.stdout.lines().map(String::from));
            for count in printed.iter().filter_map(|line| announced(line)) {
                assert!(count >= durable, "{context}: {durable} rows had been announced, and now there are {count}");
                durable = count;
            }
            if let Some(status) = ended.status {
                assert!(matches!(status, 0 | 3), "{context}: {ended:?}");
                let results = results(&sandbox);
                let difference = results.iter().zip(&expected).find(|(result, expected)| result != expected);
                assert_eq!((difference, results.len()), (None, expected.len()), "{context}");
                break;
            }
            killed += 1;
            killed_starting += u64::from(printed.is_empty());
        }
        rounds += 1;
    }
    println!("{killed} kills in {rounds} rounds, {killed_starting} of them during start-up");
}
