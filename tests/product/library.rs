//! What only the library can do so far: change a topology while it runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tine_engine::{Engine, Options, Outcome, Topology};

use crate::harness::Sandbox;

fn select(topology: &Topology, sql: &str) -> String {
    let Some(Outcome::Rows(rows)) = topology.execute(sql).unwrap().pop() else { panic!("{sql} gave no rows") };
    rows.to_json_arrays()
}

#[test]
fn views_added_to_a_running_topology_miss_nothing_and_repeat_nothing() {
    let sandbox = Sandbox::with(&[("log", "x\n")]);
    let engine = Engine::open(&sandbox.path("state"), Options::default()).unwrap();
    let topology = engine.topology("live").unwrap();
    let source = format!(
        "CREATE SOURCE s (line TEXT) WITH (connector = 'file', path = '{}', poll_interval = '1 ms');
         CREATE MATERIALIZED VIEW kept AS SELECT line FROM s;",
        sandbox.path("log").display()
    );
    topology.execute(&source).unwrap();
    topology.start().unwrap();

    let (views, is_done) = (["s", "kept", "s", "kept"].into_iter().enumerate(), AtomicBool::new(false));
    let (lines, added) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut lines = 1;
            while !is_done.load(Relaxed) {
                sandbox.append("log", "x\n");
                lines += 1;
                std::thread::sleep(std::time::Duration::from_micros(200));
            }
            lines
        });
        let added = views.clone().try_for_each(|(number, input)| {
            topology.flush()?;
            topology.execute(&format!("CREATE MATERIALIZED VIEW v{number} AS SELECT count(*) FROM {input}")).map(drop)
        });
        is_done.store(true, Relaxed);
        (writer.join().unwrap(), added)
    });
    added.unwrap();
    topology.flush().unwrap();
    for (number, _) in views {
        assert_eq!(select(&topology, &format!("SELECT * FROM v{number}")), format!("[[{lines}]]"));
    }

    let txid = topology.txid();
    topology.flush().unwrap();
    assert_eq!(topology.txid(), txid, "a flush without input committed something");
}
