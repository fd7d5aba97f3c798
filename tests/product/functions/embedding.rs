//! Batches in and changes out, from sync and async code.

use std::sync::{Arc, Mutex, mpsc};

use futures::{FutureExt, StreamExt};
use tine_engine::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use tine_engine::{Arguments, Engine, Tuple, Update};

use super::{json, options, refuses, started};
use crate::harness::{PATIENCE, Sandbox};

const SCRIPT: &str = "CREATE TABLE t (name TEXT DEFAULT 'none', n INT);
                      CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM t;";

fn numbers(values: &[i64]) -> RecordBatch {
    RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from(values.to_vec())) as ArrayRef)]).unwrap()
}

fn latest(update: tine_engine::Result<Update>) -> Option<i64> {
    update.unwrap().rows.tuples().last().unwrap()[2].as_int()
}

#[test]
fn a_batch_is_inserted_by_name_and_whole_or_not_at_all() {
    let sandbox = Sandbox::new();
    let engine = Engine::open(&sandbox.path("state"), options()).unwrap();
    let topology = started(&engine, SCRIPT);
    let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
    let swapped = RecordBatch::try_from_iter([("n", text("3")), ("name", text("c"))]).unwrap();
    assert_eq!(topology.push("t", &numbers(&[1, 2])).unwrap(), 2);
    assert_eq!(topology.push("t", &swapped).unwrap(), 1);
    assert_eq!(topology.push("t", &numbers(&[])).unwrap(), 0);
    assert!(topology.push("t", &numbers(&[4, 1 << 40])).is_err());
    let stray = RecordBatch::try_from_iter([("nmae", text("d"))]).unwrap();
    assert!(topology.push("t", &stray).unwrap_err().to_string().contains("name"));
    assert_eq!(json(&topology, "SELECT * FROM total"), "[[6]]");
    drop((topology, engine));
    assert_eq!(sandbox.query("SELECT * FROM t ORDER BY n"), ["none,1", "none,2", "c,3"]);
}

#[test]
fn a_source_that_is_sent_its_rows_takes_inserts_and_no_other_write() {
    let engine = Engine::scratch(options());
    let topology = started(&engine, "CREATE SOURCE s (n INT) WITH (connector = 'http');");
    refuses(&topology, "INSERT INTO s VALUES (1)", "its rows would be lost");
    topology.execute("CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s").unwrap();
    topology.push("s", &numbers(&[1, 2])).unwrap();
    assert_eq!(json(&topology, "BEGIN; INSERT INTO s VALUES (4); SELECT * FROM total; COMMIT"), "[[3]]");
    assert_eq!(json(&topology, "SELECT * FROM total"), "[[7]]");
    refuses(&topology, "DELETE FROM s", "cannot be written");
}

#[test]
fn an_iterator_waits_for_each_change_and_ends_at_a_stop() {
    let engine = Engine::scratch(options());
    let topology = started(&engine, SCRIPT);
    let (updates, (sender, seen)) = (topology.subscription("total", None).unwrap(), mpsc::channel());
    std::thread::spawn(move || updates.for_each(|update| sender.send(latest(update)).unwrap()));
    assert_eq!(seen.recv_timeout(PATIENCE), Ok(None));
    topology.push("t", &numbers(&[1])).unwrap();
    assert_eq!(seen.recv_timeout(PATIENCE), Ok(Some(1)));
    topology.rebalance(2).unwrap();
    topology.push("t", &numbers(&[2])).unwrap();
    engine.stop().unwrap();
    assert_eq!(seen.recv_timeout(PATIENCE), Ok(Some(3)));
    assert_eq!(seen.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
}

#[test]
fn async_methods_leave_their_thread_free_under_any_executor() {
    let (engine, (open, gate)) = (Engine::scratch(options()), mpsc::channel());
    let gate = Mutex::new(gate);
    engine.register_filter("gate", move |_: &Tuple| gate.lock().unwrap().recv_timeout(PATIENCE).unwrap());
    let topology = started(&engine, &format!("{SCRIPT} CREATE DRPC slow AS SELECT 1 WHERE gate();"));
    futures::executor::block_on(async {
        let mut updates = topology.subscription_async("total", None).await.unwrap();
        assert_eq!(latest(updates.next().await.unwrap()), None);
        assert!(updates.next().now_or_never().is_none());
        // The second time, the function is compiled, and a look-up would be run in place.
        for _ in 0..2 {
            let opening = async {
                topology.push_async("t", &numbers(&[5])).await.unwrap();
                open.send(true).unwrap();
            };
            let (answer, ()) = futures::join!(topology.call_async("slow", Arguments::Text("")), opening);
            assert_eq!(answer.unwrap().to_json_arrays(), "[[1]]");
        }
        engine.close_async().await.unwrap();
        assert_eq!(updates.map(latest).collect::<Vec<_>>().await, [Some(5), Some(10)]);
    });
}
