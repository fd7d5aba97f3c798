//! Spouts and bolts in Python, with pystorm as it comes from PyPI, and in JavaScript.

mod function;
mod source;
mod topology;

use crate::harness::{Sandbox, repository};

fn python() -> String {
    std::env::var("TINE_TEST_PYSTORM_PYTHON").expect("tests/services/run sets it")
}

fn script(name: &str) -> String {
    format!("\"{}\"", repository().join("tests/services/multilang").join(name).display())
}

/// The command for a class of `components.py`.
fn component(class: &str, sandbox: &Sandbox) -> String {
    format!("\"{}\" {} {class} \"{}\"", python(), script("components.py"), sandbox.path("").display())
}

fn node_bolt() -> String {
    format!("node {}", script("reverse.cjs"))
}

/// The numbers that a spout has written to this file, in order of size.
fn recorded(sandbox: &Sandbox, name: &str) -> Vec<i64> {
    let text = std::fs::read_to_string(sandbox.path(name)).unwrap_or_default();
    let mut numbers: Vec<i64> = text.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort();
    numbers
}
