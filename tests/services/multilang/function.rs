//! A bolt within a transaction.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tine_engine::Stop;
use tine_engine::multilang::ShellFunction;

use super::{component, node_bolt};
use crate::harness::{PATIENCE, Sandbox, until};

type Outcomes = Vec<Result<Vec<Vec<Value>>, String>>;

fn function(command: &str, timeout: Duration) -> (ShellFunction, Arc<Mutex<String>>) {
    let (log, fields) = (Arc::<Mutex<String>>::default(), ["word".to_owned()]);
    let lines = log.clone();
    let write = Arc::new(move |line: &str| lines.lock().unwrap().push_str(line));
    (ShellFunction::new(command, "f", &fields, &fields, timeout, write), log)
}

fn apply(function: &mut ShellFunction, words: &[&str]) -> Outcomes {
    function.apply(&words.iter().map(|word| vec![json!(word)]).collect::<Vec<_>>(), &Stop::NEVER).unwrap()
}

fn one_each(words: &[&str], change: impl Fn(&str) -> String) -> Outcomes {
    words.iter().map(|word| Ok(vec![vec![json!(change(word))]])).collect()
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn what_a_child_dies_over_once_is_retried_and_emitted_once() {
    let sandbox = Sandbox::new();
    let (mut moody, log) = function(&component("Moody", &sandbox), PATIENCE);
    let numbers: Vec<_> = (0..3000).map(|n| format!("é{n}")).collect();
    let mut words: Vec<&str> = numbers.iter().map(String::as_str).collect();
    (words[0], words[700], words[701], words[2000], words[2999]) = ("talk", "die 1", "raise 1", "junk 1", "die 2");
    assert_eq!(apply(&mut moody, &words), one_each(&words, str::to_uppercase));
    assert_eq!(apply(&mut moody, &["talk"]), one_each(&["talk"], str::to_uppercase));
    for words in ["a log message", "a line of stderr", "SIGKILL", "no such word"] {
        until(words, || log.lock().unwrap().contains(words));
    }
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn only_the_tuples_that_fail_again_and_again_are_given_up() {
    let sandbox = Sandbox::new();
    let (mut moody, _) = function(&component("Moody", &sandbox), Duration::from_secs(4));
    let words = ["a", "die", "b", "raise", "c", "junk", "wide", "d", "hang", "e"];
    for (word, outcome) in words.into_iter().zip(apply(&mut moody, &words)) {
        let reason = match word {
            "die" => "SIGKILL",
            "raise" => "ValueError: no such word",
            "junk" => "printed \"Hello from a stray print\"",
            "wide" => "length 2, not 1 (word)",
            "hang" => "4s",
            _ => {
                assert_eq!(outcome, Ok(vec![vec![json!(word.to_uppercase())]]));
                continue;
            }
        };
        assert!(outcome.as_ref().is_err_and(|why| why.contains(reason)), "{word}: {outcome:?}");
    }
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn emits_without_anchors_go_to_their_own_tuples() {
    let (sandbox, words) = (Sandbox::new(), ["a", "b", "c"]);
    let (mut loose, _) = function(&component("Loose", &sandbox), PATIENCE);
    assert_eq!(apply(&mut loose, &words), one_each(&words, str::to_uppercase));
}

#[test]
#[ignore = "needs Node; run tests/services/run"]
fn a_bolt_in_javascript_gets_more_than_its_pipes_hold() {
    let texts: Vec<_> = (0..1000).map(|n| format!("{n}\nend\n{}", "x".repeat(n * 3))).collect();
    let words: Vec<&str> = texts.iter().map(String::as_str).collect();
    let outcomes = apply(&mut function(&node_bolt(), PATIENCE).0, &words);
    assert!(outcomes == one_each(&words, |word| word.chars().rev().collect()));
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_child_that_never_gets_ready_is_an_error_and_blames_no_tuple() {
    let sandbox = Sandbox::new();
    for (command, cause) in [
        (&component("Unready", &sandbox)[..], "the model is missing"),
        ("./no-such-program", "cannot start ./no-such-program"),
        ("echo $HOME; true", "printed \"$HOME; true\""),
        ("sh -c 'exit 3'", "exit status: 3"),
        ("echo 'a", "quote"),
        ("", "empty"),
    ] {
        let error = function(command, PATIENCE).0.apply(&[vec![json!("a")]], &Stop::NEVER).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs pystorm; run tests/services/run"]
fn a_cancelled_statement_does_not_wait_for_a_child_that_hangs() {
    let (sandbox, stop) = (Sandbox::new(), Stop::default());
    let (mut moody, _) = function(&component("Moody", &sandbox), Duration::MAX);
    std::thread::scope(|scope| {
        let call = scope.spawn(|| moody.apply(&[vec![json!("hang once")]], &stop));
        until("it hangs", || sandbox.path("hang once").exists());
        stop.cancel();
        assert!(call.join().unwrap().unwrap_err().to_string().contains("cancelled"));
    });
    assert_eq!(apply(&mut moody, &["a"]), one_each(&["a"], str::to_uppercase));
}
