//! Settings from flags, variables and `tine.toml`; and shell completions.

use crate::harness::{Sandbox, Server};

#[test]
fn a_flag_wins_over_a_variable_and_a_variable_over_the_file() {
    let file =
        "workers = 3\ncall_timeout_ms = 1001\nread_timeout_ms = 20001\nidle_timeout_ms = 30001\nthrift_open = true";
    let sandbox = Sandbox::with(&[("tine.toml", file)]);
    let variables = [("TINE_READ_TIMEOUT_MS", "20002"), ("TINE_IDLE_TIMEOUT_MS", "30002"), ("TINE_TOKEN", "hunter2")];
    let server = Server::start_with(&sandbox, &["--idle-timeout-ms", "30003"], &variables);
    let here = sandbox.tine_with(&variables, &["config", "--format", "csv"]).rows();
    for row in [
        "call_timeout_ms,1001,tine.toml",
        "read_timeout_ms,20002,TINE_READ_TIMEOUT_MS",
        "http,127.0.0.1:8080,default",
        "state,tine-data,default",
        "token,(hidden),TINE_TOKEN",
    ] {
        assert!(here.contains(&row.into()), "no {row} in {here:?}");
    }
    let ask = |more: &[&str]| {
        sandbox.tine_with(&variables, &[&["config", "--format=csv", "--server", &server.url], more].concat())
    };
    let there = ask(&[]).rows();
    for row in
        ["workers,3", "thrift_open,true", "call_timeout_ms,1001", "read_timeout_ms,20002", "idle_timeout_ms,30003"]
    {
        assert!(there.contains(&row.into()), "no {row} in {there:?}");
    }
    assert!([here, there].concat().iter().all(|row| !row.contains("hunter2") && !row.contains(&server.call_token)));
    assert_eq!(ask(&["http"]).rows(), [format!("http,{}", server.address)]);
    ask(&["wrokers"]).fails(&["did you mean \"workers\""]);
    assert_eq!(sandbox.tine(&["config", "workers", "--format", "csv"]).rows(), ["workers,3,tine.toml"]);
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.tine(&["config", "htpp"]).fails(&["did you mean \"http\""]);
    sandbox.tine_with(&[("TINE_WORKERS", "0")], &["query", "SELECT 1"]).exits(2, &["workers"]);
    sandbox.tine_with(&[("TINE_WROKERS", "1")], &["query", "SELECT 1"]).exits(0, &["did you mean TINE_WORKERS"]);
    sandbox.tine_with(&[("TINE_WORKERS", ""), ("TINE_STATE", "")], &["query", "SELECT 1"]).succeeds();
    sandbox.tine_with(&[("TINE_CONFIG", "other.toml")], &["config"]).fails(&["cannot read other.toml"]);
    for (file, words) in [
        ("wrokers = 2", "did you mean \"workers\""),
        ("tls-cert = 'c'", "did you mean \"tls_cert\""),
        ("memory = '1x'", "memory cannot be \"1x\": expected a size"),
        ("workers = [1]", "workers must be"),
        ("token = 'hunter2'", "TINE_TOKEN"),
        ("\nworkers", "line 2"),
    ] {
        sandbox.write("tine.toml", file);
        sandbox.tine(&["query", "SELECT 1"]).fails(&["tine.toml", words]);
    }
}

#[test]
fn the_stronger_of_state_and_server_is_used() {
    let (sandbox, elsewhere) = (Sandbox::with(&[("tine.toml", "state = 'kept'")]), Sandbox::new());
    let server = Server::start(&elsewhere, &[]);
    sandbox.write("job.sql", "CREATE TABLE t (place TEXT); INSERT INTO t VALUES ('folder');");
    sandbox.tine(&["run", "job.sql"]).succeeds();
    elsewhere.query("CREATE TABLE t (place TEXT); INSERT INTO t VALUES ('server');");
    let query = |variables: &[(&str, &str)], more: &[&str]| {
        sandbox.tine_with(variables, &[&["query", "SELECT * FROM t", "--format", "csv"], more].concat())
    };
    assert_eq!(query(&[], &[]).rows(), ["folder"]);
    assert_eq!(query(&[("TINE_SERVER", &server.url)], &[]).rows(), ["server"]);
    assert_eq!(query(&[("TINE_SERVER", &server.url)], &["--state", "kept"]).rows(), ["folder"]);
    query(&[], &["--state", "kept", "--server", &server.url]).exits(2, &["not both"]);
}

#[test]
fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let ended = Sandbox::new().tine(&["completions", shell]);
        assert!(["rebalance", "purge", "call-timeout-ms"].iter().all(|word| ended.succeeds().contains(word)));
    }
}
