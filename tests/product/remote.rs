//! The commands that go through a server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{COUNTS, Ended, Process, Sandbox, Server, until};

const WORDS: &str = "CREATE DRPC plus(w TEXT, k INT) AS SELECT word, n + $k AS n FROM counts WHERE word = $w;";

fn served(sandbox: &Sandbox) -> Server {
    sandbox.write("in/log", "a b a\n");
    sandbox.write("job.sql", format!("{COUNTS} {WORDS}"));
    let server = Server::start(sandbox, &["job.sql"]);
    sandbox.tine(&["query", "FLUSH", "--topology", "job", "--state", "state"]).succeeds();
    server
}

fn on_state(sandbox: &Sandbox, args: &[&str]) -> Ended {
    sandbox.tine(&[args, &["--state", "state"]].concat())
}

/// The status and the number of workers.
fn listed(sandbox: &Sandbox, name: &str) -> Option<String> {
    let row = sandbox.json(&["list"]).into_iter().find(|row| row["name"] == name)?;
    Some(format!("{} {}", row["status"].as_str()?, row["workers"]))
}

#[test]
fn a_server_answers_byte_for_byte_as_a_folder_does() {
    let sandbox = Sandbox::with(&[("in/log", "a b a\n"), ("bad.csv", "n\n1\nx\n")]);
    let more = "CREATE SOURCE bad (n INT) WITH (connector = 'file', path = 'bad.csv');
                CREATE TABLE digits (d INT); INSERT INTO digits SELECT * FROM unnest(range(0, 400));";
    assert!(sandbox.run(&format!("{COUNTS} {WORDS} {more}")).status.is_some_and(|status| status != 1));
    let requests: [&[&str]; 10] = [
        &["query", "SELECT * FROM counts; SELECT * FROM counts WHERE n > 9; EXPLAIN counts; DESCRIBE counts"],
        &[
            "query",
            "SELECT 1.50::DECIMAL(9, 2) AS d, 'NaN'::DOUBLE AS f, 9007199254740993 AS big, NULL AS z, '' AS e,
                      '=A1' AS formula, chr(27) AS escape, [[1], NULL] AS l, named_struct('a', ['x']) AS s, true AS b,
                      TIMESTAMP '2024-02-29 01:02:03.000004' AS t, DATE '2024-02-29' AS day, INTERVAL '1 day' AS i,
                      decode('00ff', 'hex') AS bytes",
        ],
        &["query", "SELECT a.d * 400 + b.d AS n FROM digits a, digits b ORDER BY n"],
        &["query", "SELECT ln((n + 2) / 2) FROM counts"],
        &["query", "SELECT * FROM bad"],
        &["query", "SELECT '${v}' AS v;\nSELECT wrod FROM counts", "-p", "v=it's"],
        &["query", "BEGIN; INSERT INTO digits VALUES (-1); SELECT min(d) FROM digits; ROLLBACK"],
        &["call", "plus", "a", "-3"],
        &["call", "plus", "a b", "1"],
        &["call", "plus", "a", "x"],
    ];
    let answers = || -> Vec<Ended> {
        let ask = |args: &[&str], format| on_state(&sandbox, &[args, &["--format", format]].concat());
        requests.iter().flat_map(|args| ["table", "csv", "json"].map(|format| ask(args, format))).collect()
    };
    let local = answers();
    let statuses: Vec<i32> = local.iter().step_by(3).map(|ended| ended.status.unwrap()).collect();
    assert_eq!(statuses, [0, 0, 0, 0, 3, 1, 0, 0, 0, 1], "{:?}", local.iter().map(|it| &it.stderr).collect::<Vec<_>>());
    local[9].exits(0, &["warning"]);
    let _server = Server::start(&sandbox, &[]);
    for (local, remote) in local.iter().zip(answers()) {
        assert_eq!((local.status, &local.stderr), (remote.status, &remote.stderr));
        assert!(local.stdout == remote.stdout, "{:.300}\n{:.300}", local.stdout, remote.stdout);
    }
}

#[test]
fn submitting_a_changed_script_keeps_the_state_that_did_not_change() {
    let sandbox = Sandbox::with(&[("in/log", "a b a\n"), ("job.sql", COUNTS)]);
    let _server = Server::start(&sandbox, &[]);
    on_state(&sandbox, &["submit", "job.sql", "-n", "3"]).exits(0, &["submitted job"]);
    assert_eq!(listed(&sandbox, "job").unwrap(), "ACTIVE 3");
    assert_eq!(sandbox.query("FLUSH; SELECT * FROM counts"), ["a,2", "b,1"]);
    // With its input gone, the view could not be built again.
    sandbox.remove("in/log");
    sandbox.write("job.sql", format!("{COUNTS} CREATE MATERIALIZED VIEW half AS SELECT ln(sum(n) / 3) FROM counts;"));
    on_state(&sandbox, &["submit", "job.sql"]).exits(0, &["warning: job.sql:4"]);
    assert_eq!(sandbox.query("SELECT * FROM half"), ["0.0"]);

    on_state(&sandbox, &["submit", "job.sql", "-p", "input=ni"]).fails(&["cannot read ni"]);
    on_state(&sandbox, &["submit", "job.sql", "-p", "input=-"]).fails(&["job.sql:2", "standard input"]);
    assert!(sandbox.query("SHOW CREATE SOURCE lines")[0].contains("'in'"));
    sandbox.write("job.sql", format!("{COUNTS}\nCREATE VIEW v AS SELECT wrod FROM counts;"));
    on_state(&sandbox, &["submit", "job.sql"]).fails(&["job.sql:5:25", "5 | CREATE VIEW v", "did you mean \"word\""]);
    on_state(&sandbox, &["submit", "job.sql", "--name", "other"]).fails(&["wrod"]);
    on_state(&sandbox, &["submit", "job.sql", "-p", "inptu=x"]).fails(&["inptu", "input"]);
    on_state(&sandbox, &["submit", "job.sql", "--name", "a/b"]).fails(&["name"]);
    assert_eq!(listed(&sandbox, "other"), None);
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,2", "b,1"]);
}

#[test]
fn relative_paths_start_where_the_command_was_given() {
    let script = format!("{COUNTS} CREATE VIEW v AS SELECT * FROM (SELECT 'in' AS path) WHERE path = 'in';");
    let (theirs, mine) = (Sandbox::with(&[("in/log", "server\n")]), Sandbox::with(&[("in/log", "client\n")]));
    let server = Server::start(&theirs, &[]);
    mine.write("job.sql", script);
    mine.tine(&["submit", "job.sql", "--server", &server.url]).succeeds();
    assert_eq!(theirs.query("FLUSH; SELECT * FROM counts"), ["client,1"]);
    assert_eq!(theirs.query("SELECT * FROM v"), ["in"]);
    let glob =
        "CREATE SOURCE s (line TEXT) WITH ('connector' = 'file', 'path' = 'in/l*', format = 'text'); SELECT * FROM s";
    assert_eq!(
        mine.tine(&["query", glob, "--topology", "tine", "--server", &server.url, "--format=csv"]).rows(),
        ["client"]
    );
}

#[test]
fn a_topology_is_paused_rebalanced_killed_and_purged() {
    let sandbox = Sandbox::new();
    let server = served(&sandbox);
    let tine = |line: &str| on_state(&sandbox, &line.split(' ').collect::<Vec<_>>());
    for (line, expected) in [
        ("rebalance job -n 3 -w 30", "ACTIVE 3"),
        ("deactivate job", "INACTIVE 3"),
        ("rebalance job -n 2 -e counts=4", "INACTIVE 4"),
        ("activate job", "ACTIVE 4"),
    ] {
        tine(line).succeeds();
        assert_eq!(listed(&sandbox, "job").unwrap(), expected);
        assert_eq!(server.get("/drpc/plus/a%200"), r#"[["a",2]]"#);
    }
    tine("rebalance job -e count=2").fails(&["count", "did you mean \"counts\""]);
    tine("rebalance job -e counts=0").fails(&["from 1 to"]);
    for command in ["activate", "deactivate", "rebalance", "kill", "logs"] {
        tine(&format!("{command} jbo")).fails(&["unknown topology \"jbo\""]);
    }
    tine("kill job -w 0").exits(0, &["kept"]);
    assert!(listed(&sandbox, "job").unwrap().starts_with("KILLED"));
    tine("call plus a 0").fails(&[]);
    tine("activate job").succeeds();
    assert_eq!(sandbox.query("SELECT * FROM counts"), ["a,2", "b,1"]);
    tine("kill job --purge").succeeds();
    assert_eq!(listed(&sandbox, "job"), None);
}

#[test]
fn subscribe_and_logs_print_live_until_ctrl_c() {
    let sandbox = Sandbox::with(&[("job.sql", "CREATE TABLE t (n INT); INSERT INTO t VALUES (1);")]);
    let server = Server::start(&sandbox, &["job.sql"]);
    let start = |args: &[&str]| Process::start(sandbox.command(&[args, &["--server", &server.url]].concat()));
    let subscribe = ["query", "SUBSCRIBE TO t", "--format", "csv"];
    let (mut changes, mut logs) = (start(&subscribe), start(&["logs", "job", "-f"]));
    assert_eq!(changes.line(), "txid,diff,n");
    assert!(changes.line().ends_with(",1,1"));
    sandbox.query("DELETE FROM t");
    assert!(changes.line().ends_with(",-1,1"));
    assert_eq!(changes.stop(libc::SIGINT).succeeds(), "");

    let earlier = on_state(&sandbox, &["logs", "job"]).succeeds().to_string();
    earlier.lines().for_each(|line| assert_eq!(logs.line(), line));
    on_state(&sandbox, &["deactivate", "job"]).succeeds();
    assert!(logs.line().to_lowercase().contains("activ"));
    logs.stop(libc::SIGINT).succeeds();

    let mut abandoned = start(&subscribe);
    abandoned.line();
    server.process.stop(libc::SIGTERM).succeeds();
    abandoned.finish().fails(&["Shutting Down"]);
}

#[test]
fn a_backup_is_taken_while_serving() {
    let (sandbox, elsewhere) = (Sandbox::new(), Sandbox::new());
    let server = served(&sandbox);
    on_state(&sandbox, &["state", "backup", "copy"]).exits(0, &["wrote copy"]);
    on_state(&sandbox, &["state", "backup", "copy"]).fails(&["exists already"]);
    on_state(&sandbox, &["state", "verify"]).fails(&[&server.url]);
    elsewhere.tine(&["state", "backup", "copy", "--server", &server.url]).succeeds();
    assert_eq!(elsewhere.path("copy").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    on_state(&elsewhere, &["state", "restore", "copy"]).succeeds();
    assert_eq!(elsewhere.query("SELECT * FROM counts"), ["a,2", "b,1"]);
}

#[test]
fn commands_find_the_only_server_and_its_token() {
    let (sandbox, second, home) = (Sandbox::new(), Sandbox::new(), Sandbox::new());
    let folder = home.path("state").display().to_string();
    let user = [("XDG_STATE_HOME", folder.as_str())];
    home.tine_with(&user, &["list"]).fails(&["no server", "tine serve"]);
    home.tine_with(&user, &["call", "f"]).fails(&["no server", "--state"]);
    let server = Server::start_with(&sandbox, &[], &user);
    assert_eq!(home.tine_with(&user, &["token"]).succeeds().trim(), server.token);
    assert_eq!(home.tine_with(&user, &["token", "--call"]).succeeds().trim(), server.call_token);
    assert_eq!(home.tine_with(&user, &["ui"]).succeeds().trim(), format!("{}/#token={}", server.url, server.token));
    // A proxy would be sent the token.
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    assert!(home.tine_with(&[user[0], ("http_proxy", &proxy)], &["list"]).succeeds().contains("ACTIVE"));
    home.tine_with(&user, &["query", "SELECT * FROM t"]).fails(&[&format!("add --server {}", server.url)]);

    let other = Server::start_with(&second, &[], &[user[0], ("TINE_TOKEN", "chosen"), ("TINE_CALL_TOKEN", "too")]);
    home.tine_with(&user, &["kill", "tine"]).fails(&["several", &server.url, &other.url]);
    let (list, knowing) = (["list", "--server", &other.url], [user[0], ("TINE_TOKEN", "chosen")]);
    home.tine_with(&user, &list).fails(&["set TINE_TOKEN"]);
    home.tine_with(&knowing, &list).succeeds();
    home.tine_with(&knowing, &["token", "--call", "--server", &other.url]).fails(&["TINE_CALL_TOKEN"]);
    home.tine_with(&knowing, &["list", "--server", &server.url]).fails(&["token is wrong"]);
}

#[test]
fn a_call_on_loopback_needs_no_token() {
    let (sandbox, stranger) = (Sandbox::new(), Sandbox::new());
    let (server, folder) = (served(&sandbox), stranger.path("state").display().to_string());
    let call = ["call", "plus", "b", "1", "--server", &server.url, "--format", "csv"];
    assert_eq!(stranger.tine_with(&[("XDG_STATE_HOME", &folder)], &call).succeeds(), "word,n\nb,2\n");
}

/// The head of the one request that `client` makes, which is refused.
fn overheard(listener: &TcpListener, client: impl FnOnce() -> Ended + Send) -> String {
    std::thread::scope(|scope| {
        scope.spawn(|| client().fails(&[]));
        let (mut stream, _) = listener.accept().unwrap();
        let head = BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        stream.write_all(b"HTTP/1.1 401 Unauthorized\r\ncontent-length: 0\r\n\r\n").unwrap();
        head
    })
}

#[test]
fn a_token_goes_only_to_the_server_that_it_is_for() {
    let sandbox = Sandbox::new();
    let Server { process, address, url, token, .. } = Server::start(&sandbox, &[]);
    assert_eq!(process.stop(libc::SIGKILL).status, None);
    let mut successor = None;
    until("the port is free", || {
        successor = TcpListener::bind(&address).ok();
        successor.is_some()
    });
    let successor = successor.unwrap();
    assert!(!overheard(&successor, || sandbox.tine(&["list", "--server", &url])).contains(&token));
    on_state(&sandbox, &["list"]).fails(&["no server is running on state"]);

    let given = [("TINE_TOKEN", "hunter2")];
    assert!(
        overheard(&successor, || sandbox.tine_with(&given, &["list", "--server", &url])).contains("Bearer hunter2")
    );
    sandbox.write("tine.toml", format!("server = '{url}'"));
    assert!(!overheard(&successor, || sandbox.tine_with(&given, &["list"])).contains("hunter2"));
}

#[test]
fn the_admin_token_leaves_the_machine_only_over_tls() {
    // `tine ui` connects to nothing: it prints the token that a request would carry.
    let link =
        |more: &[&str]| Sandbox::new().tine_with(&[("TINE_TOKEN", "a&b")], &[&["ui", "--server"], more].concat());
    link(&["http://tine.invalid"]).fails(&["without TLS"]);
    assert_eq!(link(&["http://tine.invalid", "--allow-plain-text"]).succeeds(), "http://tine.invalid/#token=a%26b\n");
}
