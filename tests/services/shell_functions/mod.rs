//! `CREATE FUNCTION … LANGUAGE SHELL`, with pystorm bolts.

use std::collections::BTreeMap;

use crate::harness::{Process, Sandbox, Server, connect, repository, response, tine, until};

fn python() -> String {
    std::env::var("TINE_TEST_PYSTORM_PYTHON").expect("tests/services/run sets it")
}

/// A folder with the bolt in it, and a script that counts the words in `in` with it.
fn counting() -> (Sandbox, String) {
    let script = format!(
        "SET workers = 2; SET batch_time_ms = 0;
         CREATE FUNCTION words(sentence TEXT) RETURNS TABLE (word TEXT, letters INT)
           LANGUAGE SHELL AS '{} bolt.py notes' WITH (timeout = '4 s');
         CREATE SOURCE lines (line TEXT) WITH (connector = 'file', path = 'in', format = 'text');
         CREATE MATERIALIZED VIEW counts AS SELECT word, sum(letters) AS n FROM lines, words(line) GROUP BY word;
         CREATE DRPC letters AS SELECT sum(letters) AS n FROM words($args);",
        python()
    );
    (Sandbox::with(&[("bolt.py", include_str!("unreliable.py"))]), script)
}

fn notes(sandbox: &Sandbox, prefix: &str) -> Vec<String> {
    let names = std::fs::read_dir(sandbox.path("notes")).into_iter().flatten().map(|entry| entry.unwrap().file_name());
    names.filter_map(|name| Some(name.to_str()?.strip_prefix(prefix)?.to_string())).collect()
}

fn await_end_of_children(sandbox: &Sandbox) {
    let is_alive = |pid: &String| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
    until("no child is left", || !notes(sandbox, "child-").iter().any(is_alive));
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn the_example_counts_words() {
    let args = ["run", "examples/multilang/function.sql", "--format", "csv", "-p", &format!("python={}", python())];
    assert_eq!(Process::start(tine(&repository(), &args)).finish().rows(), ["and,2", "the,4"]);
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn state_is_exact_when_children_misbehave_and_tine_is_killed() {
    let ((sandbox, script), mut random) = (counting(), fastrand::Rng::new());
    let mut expected = BTreeMap::<String, usize>::new();
    for round in 0..4 {
        let mut text = String::new();
        for number in 0..600 {
            let first = if number % 100 == 50 { format!("shaky {round}x{number}") } else { "plain".into() };
            let line = format!("{first} w{} w{}", random.u8(..30), random.u8(..30));
            line.split(' ').for_each(|word| *expected.entry(word.into()).or_default() += word.len());
            text += &format!("{line}\n");
        }
        sandbox.write(&format!("in/{round}"), text);
        let (running, troubles) = (sandbox.start(&script, &[]), 6 * round + random.usize(1..=6));
        until("the bolt has misbehaved", || notes(&sandbox, "shaky").len() >= troubles);
        drop(running.stop(libc::SIGKILL));
        await_end_of_children(&sandbox);
        // Every other round starts with what the last one left undone.
        if round % 2 == 1 {
            sandbox.run(&script).succeeds();
        }
    }
    let expected: Vec<String> = expected.iter().map(|(word, n)| format!("{word},{n}")).collect();
    assert_eq!(sandbox.query("SELECT * FROM counts ORDER BY word"), expected);
    assert_eq!(sandbox.query("SELECT count(*) FROM tine_rejects"), ["0"]);
    await_end_of_children(&sandbox);
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_tuple_that_always_fails_is_rejected_and_logs_are_passed_on() {
    let (sandbox, script) = counting();
    sandbox.write("in/0", "a\npoison die\nbb\npoison fail\npoison hang\npoison raise\na\n");
    let ended = sandbox.run(&script);
    assert!(ended.status != Some(1) && ended.stderr.contains("ready to split"), "{ended:?}");
    assert_eq!(sandbox.query("SELECT * FROM counts ORDER BY word"), ["a,2", "bb,2"]);
    let rejects = sandbox.query("SELECT raw, reason FROM tine_rejects ORDER BY raw");
    let reasons = ["(poison die)", "the program failed it", "within 4s", "cannot split this"];
    assert!(rejects.len() == 4 && rejects.iter().zip(reasons).all(|(row, why)| row.contains(why)), "{rejects:?}");
    sandbox.tine(&["call", "letters", "poison raise", "--state", "state"]).fails(&["cannot split this"]);
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_program_that_cannot_start_stops_the_topology_and_loses_nothing() {
    let (sandbox, script) = counting();
    sandbox.write("in/0", "a bb\n");
    sandbox.run(&script.replace("bolt.py", "blot.py")).fails(&["words", "blot.py"]);
    sandbox.run(&script).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM counts ORDER BY word"), ["a,1", "bb,2"]);
    // The command is not part of a view's plan, so a new one keeps the state, and needs no old input.
    sandbox.remove("in/0");
    sandbox.write("in/1", "a\n");
    sandbox.run(&script.replace("bolt.py", "./bolt.py")).succeeds();
    assert_eq!(sandbox.query("SELECT * FROM counts ORDER BY word"), ["a,2", "bb,2"]);
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn calls_share_a_few_children_that_run_in_the_clients_folder() {
    let ((mine, script), theirs) = (counting(), Sandbox::new());
    let server = Server::start(&theirs, &[]);
    mine.write("in/0", "");
    mine.write("job.sql", script);
    mine.tine(&["submit", "job.sql", "--server", &server.url]).succeeds();
    std::thread::scope(|scope| {
        for letters in 1..=16 {
            let (path, address) = (format!("/drpc/letters/{}", "a".repeat(letters)), &server.address);
            scope.spawn(move || {
                let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
                assert_eq!(response(connect(address, request)), (200, format!("[[{letters}]]")));
            });
        }
    });
    assert!((1..=2).contains(&notes(&mine, "child-").len()));
    drop(server);
    await_end_of_children(&mine);
}
