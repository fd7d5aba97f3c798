//! Runs whose input never ends.

use std::collections::BTreeMap;

use crate::harness::{COUNTS, Process, Sandbox};

fn following(rest: &str) -> String {
    format!("{} {rest}", COUNTS.replace("format", "follow = true, poll_interval = '5 ms', format"))
}

/// Applies a subscription's changes to `view`, until it holds `expected`.
#[track_caller]
fn watch(run: &mut Process, view: &mut BTreeMap<String, i64>, expected: &[&str]) {
    while !view.keys().eq(expected) {
        let line = run.line();
        let [_txid, diff, row] = line.splitn(3, ',').collect::<Vec<_>>()[..] else { panic!("{line}") };
        *view.entry(row.into()).or_default() += diff.parse::<i64>().unwrap();
        view.retain(|_, weight| *weight != 0);
        assert!(view.values().all(|weight| *weight == 1), "{view:?}");
    }
}

#[test]
fn a_subscription_follows_growth_and_rotation() {
    let (sandbox, view) = (Sandbox::with(&[("log", "a\n")]), &mut BTreeMap::new());
    let mut run = sandbox.start(&following("SUBSCRIBE TO counts;"), &["-p", "input=log"]);
    assert_eq!(run.line(), "txid,diff,word,n");
    watch(&mut run, view, &["a,1"]);
    sandbox.append("log", "a b\nha");
    watch(&mut run, view, &["a,2", "b,1"]);
    sandbox.append("log", "lf\n");
    sandbox.rename("log", "log.1");
    sandbox.write("log", "c\n");
    watch(&mut run, view, &["a,2", "b,1", "c,1", "half,1"]);
    assert_eq!(run.stop(libc::SIGINT).succeeds(), "");

    sandbox.append("log", "c\n");
    let mut run = sandbox.start(&following("SUBSCRIBE TO counts;"), &["-p", "input=log"]);
    run.line();
    watch(&mut run, &mut BTreeMap::new(), &["a,2", "b,1", "c,2", "half,1"]);
}

#[test]
fn a_subscription_to_an_endless_source_goes_on() {
    let (sandbox, view) = (Sandbox::with(&[("log", "a\n")]), &mut BTreeMap::new());
    let source = "CREATE SOURCE s (line TEXT) WITH (connector = 'file', path = 'log', follow = true);";
    let mut run = sandbox.start(&format!("{source} SUBSCRIBE TO s;"), &[]);
    assert_eq!(run.line(), "txid,diff,line");
    watch(&mut run, view, &["a"]);
    sandbox.append("log", "b\n");
    watch(&mut run, view, &["a", "b"]);
}

#[test]
fn a_signal_commits_and_prints_what_was_waiting() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let sandbox = Sandbox::with(&[("in/log", "a b a\n")]);
        let mut run = sandbox.start(&following("SUBSCRIBE TO counts; SELECT sum(n) AS total FROM counts;"), &[]);
        run.line();
        watch(&mut run, &mut BTreeMap::new(), &["a,2", "b,1"]);
        assert_eq!(run.stop(signal).succeeds(), "total\n3\n");
        assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,2", "b,1"]);
    }
}

#[test]
fn flush_lets_a_query_answer_while_the_run_goes_on() {
    let sandbox = Sandbox::with(&[("in/log", "a b a\n")]);
    let mut run = sandbox.start(&following("FLUSH; SELECT sum(n) AS total FROM counts;"), &[]);
    assert_eq!([run.line(), run.line()], ["total", "3"]);
    assert_eq!(run.stop(libc::SIGINT).succeeds(), "");
}

#[test]
fn an_open_pipe_is_read_live_and_can_be_interrupted() {
    let sandbox = Sandbox::new();
    let mut run = sandbox.start(&format!("{COUNTS} SUBSCRIBE TO counts;"), &["-p", "input=-"]).feed("a a\n");
    run.line();
    watch(&mut run, &mut BTreeMap::new(), &["a,2"]);
    run.stop(libc::SIGINT).exits(0, &["interrupted"]);
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,2"]);
}

#[test]
fn a_subscription_to_finite_input_ends_with_it() {
    let sandbox = Sandbox::with(&[("in/log", "a a\n")]);
    let rows = sandbox.run(&format!("{COUNTS} SUBSCRIBE TO counts;")).rows();
    assert!(rows.len() == 1 && rows[0].ends_with(",1,a,2"), "{rows:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn an_idle_topology_writes_nothing_and_uses_no_cpu() {
    let sandbox = Sandbox::with(&[("in/log", "a\n")]);
    let mut run =
        sandbox.start(&(COUNTS.replace("format", "follow = true, format") + "FLUSH; SELECT * FROM counts;"), &[]);
    run.line();
    let cpu_ticks = || -> u64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", run.id())).unwrap();
        stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    };
    // A run that spins or keeps committing never has a quiet second. A tick is a hundredth of one.
    crate::harness::until("the run is idle", || {
        let (ticks, files) = (cpu_ticks(), sandbox.files("state"));
        std::thread::sleep(std::time::Duration::from_secs(1));
        cpu_ticks() - ticks <= 2 && sandbox.files("state") == files
    });
    run.stop(libc::SIGINT).succeeds();
}
