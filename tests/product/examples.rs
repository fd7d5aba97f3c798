//! Each example on its own sample data, as it runs in a fresh clone.

use crate::harness::{Process, Sandbox, example, repository, tine};

fn run(script: &str, more: &[&str]) -> Vec<String> {
    let script = format!("examples/{script}");
    let ended = Process::start(tine(&repository(), &[&["run", &script, "--format", "csv"], more].concat())).finish();
    assert_eq!(ended.stderr, "");
    ended.rows()
}

#[test]
fn word_count() {
    assert_eq!(run("wordcount.sql", &[])[..3], ["a,4", "the,4", "and,2"]);
    assert_eq!(run("wordcount.tine", &[]), ["5"]);
}

#[test]
fn tfidf() {
    let found = run("tfidf.sql", &[]);
    assert!(found[0].starts_with("harbour.txt,"), "{found:?}");
    assert_eq!(run("tfidf.tine", &[]), found);
}

#[test]
fn page_views() {
    let expected =
        ["09:00:00,/timetable,3", "10:00:00,/,2", "09:00:00,/,1", "10:00:00,/fares,1", "11:00:00,/timetable,1"];
    assert_eq!(run("pageviews.sql", &[]), expected.map(|row| format!("2024-03-04 {row}")));
}

#[test]
fn rolling_top_words() {
    let rows = run("topwords.sql", &[]);
    let at = |end: &str| rows.iter().filter_map(|row| row.strip_prefix(end)).collect::<Vec<_>>();
    assert_eq!(at("2024-03-04 18:03:00,"), ["rain,4", "ferry,3", "late,1"]);
    assert_eq!(at("2024-03-04 18:05:00,"), ["rainbow,3", "over,2", "ferry,1"]);
    assert_eq!(rows.len(), 6 * 3);
}

#[test]
fn sensor_alerts() {
    let jump = "2024-03-04 08:20:00,sudden change,-27.5";
    assert_eq!(run("alerts.sql", &[]), ["2024-03-04 07:00:00,hot hour,103.0", jump]);
    assert_eq!(run("alerts.sql", &["-p", "limit=110"]), [jump]);
}

#[test]
fn reach() {
    assert_eq!(run("reach.tine", &[]), ["5"]);
}

#[test]
fn reach_gives_storms_documented_results() {
    let pairs = |header: &str, lists: &[(&str, &str)]| -> String {
        let rows = lists.iter().flat_map(|(key, list)| list.split(' ').map(move |item| format!("{key},{item}\n")));
        [format!("{header}\n")].into_iter().chain(rows).collect()
    };
    let shares = [("a", "sally bob tim george nathan"), ("b", "adam david sally nathan"), ("c", "tim mike john")];
    let follows = [
        ("sally", "bob tim alice adam jim chris jai"),
        ("bob", "sally nathan jim mary david vivian"),
        ("tim", "alex"),
        ("adam", "david carissa"),
        ("mike", "john bob"),
        ("nathan", "sally bob adam harry chris vivian emily jordan"),
        ("john", "alice nathan jim mike bob"),
    ];
    let sandbox =
        Sandbox::with(&[("s.csv", &pairs("url,person", &shares)), ("f.csv", &pairs("person,follower", &follows))]);
    let script = example("reach.tine");
    sandbox.tine(&["run", &script, "-p", "shares=s.csv", "-p", "follows=f.csv", "--state", "state"]).succeeds();
    for (url, reach) in [("a", 16), ("b", 14), ("c", 7), ("unknown", 0)] {
        assert_eq!(sandbox.json(&["call", "reach", url])[0]["reach"], reach);
    }
}
