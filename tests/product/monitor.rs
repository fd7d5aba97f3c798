//! Storm's REST paths, metrics, and the files of the web UI.

use serde_json::{Value, json};

use crate::harness::{Sandbox, Server, repository, until};

const JOB: &str = r#"
    CREATE SOURCE clicks (ts TIMESTAMP, url TEXT, WATERMARK FOR ts AS ts)
      WITH (connector = 'file', path = 'clicks.csv', follow = true);
    CREATE MATERIALIZED VIEW "by/""url" AS SELECT url, count(*) AS n FROM clicks WHERE url <> 'b' GROUP BY url;
    CREATE MATERIALIZED VIEW hours AS
      SELECT window_start, count(*) AS n FROM TUMBLE(clicks, ts, INTERVAL '1' HOUR) GROUP BY window_start;"#;
const CLICKS: &str = "ts,url\n2020-01-01 00:00:00,a\n2020-01-01 00:00:01,b\nnever,c\n2020-01-01 00:00:02,a\n";
const WATERMARK_SECONDS: i64 = 1_577_836_802;

fn get(server: &Server, path: &str) -> Value {
    server.json(&format!("GET /api/v1/{path}"), "")
}

/// A server that has committed three clicks and a reject.
fn clicks() -> (Sandbox, Server) {
    let sandbox = Sandbox::with(&[("job.sql", JOB), ("clicks.csv", CLICKS)]);
    let server = Server::start(&sandbox, &["job.sql", "--workers", "2"]);
    server.json("POST /sql?topology=job", "FLUSH");
    (sandbox, server)
}

#[track_caller]
fn has(object: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(&object[name], value, "{name} in {object}");
    }
}

#[track_caller]
fn find<'a>(list: &'a Value, field: &str, part: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|item| item[field].as_str().unwrap().contains(part));
    found.unwrap_or_else(|| panic!("no {field} has {part} in {list}"))
}

#[test]
fn the_summaries_count_what_is_not_killed() {
    let (_sandbox, server) = clicks();
    let page = get(&server, "topology/job");
    let tasks = 2 * (page["spouts"].as_array().unwrap().len() + page["bolts"].as_array().unwrap().len());
    let job = || find(&get(&server, "topology/summary")["topologies"], "name", "job").clone();
    has(&job(), json!({ "id": "job", "status": "ACTIVE", "workersTotal": 2, "tasksTotal": tasks, "error": null }));
    has(&get(&server, "cluster/summary"), json!({ "supervisors": 1, "topologies": 2, "slotsUsed": 4 }));
    let port: u16 = server.address.rsplit_once(':').unwrap().1.parse().unwrap();
    has(&get(&server, "nimbus/summary")["nimbuses"][0], json!({ "status": "Leader", "port": port }));
    has(&get(&server, "supervisor/summary")["supervisors"][0], json!({ "host": "127.0.0.1", "slotsUsed": 4 }));
    let worker = json!({ "host": "127.0.0.1", "port": port });
    has(&get(&server, "topology-workers/job"), json!({ "hostPortList": [worker, worker] }));

    server.json("POST /api/v1/topology/job/kill/0", "");
    has(&job(), json!({ "status": "KILLED", "uptimeSeconds": 0 }));
    has(&get(&server, "cluster/summary"), json!({ "topologies": 1, "slotsUsed": 2 }));
}

#[test]
fn every_page_of_a_topology_gives_the_exact_counts() {
    let (_sandbox, server) = clicks();
    let page = get(&server, "topology/job?sys=1");
    has(&page, json!({ "window": ":all-time", "windowHint": "All time", "watermarkMs": WATERMARK_SECONDS * 1000 }));
    has(&page["topologyStats"][1], json!({ "window": "10800", "windowPretty": "3h 0m 0s", "acked": 3, "failed": 1 }));
    let (spout, filter) = (find(&page["spouts"], "owner", "clicks"), find(&page["bolts"], "description", "!= 'b'"));
    has(spout, json!({ "emitted": 3, "failed": 1, "lastError": "", "tasks": 2 }));
    has(filter, json!({ "executed": 3, "emitted": 2, "acked": 3, "failed": 0, "owner": "by/\"url" }));
    for latency in [&spout["completeLatency"], &filter["executeLatency"]] {
        assert!(latency.as_str().unwrap().parse::<f64>().unwrap() > 0.0);
    }

    let [spout_id, filter_id] = [&spout["spoutId"], &filter["boltId"]].map(|id| id.as_str().unwrap());
    let encoded = filter_id.replace('/', "%2F").replace('"', "%22");
    let component = get(&server, &format!("topology/job/component/{encoded}?window=600"));
    has(&component, json!({ "id": filter_id, "componentType": "bolt", "topologyId": "job", "windowHint": "10m 0s" }));
    has(&component["boltStats"][3], json!({ "window": ":all-time", "executed": 3 }));
    has(&get(&server, &format!("topology/job/component/{spout_id}"))["spoutSummary"][3], json!({ "emitted": 3 }));

    let metrics = get(&server, "topology/job/metrics");
    has(find(&metrics["bolts"], "id", filter_id), json!({ "emitted": [{ "stream_id": "default", "value": 2 }] }));
    let graph = get(&server, "topology/job/visualization");
    let aggregate = find(&page["bolts"], "description", "by url")["boltId"].as_str().unwrap();
    has(&graph[spout_id], json!({ ":type": "spout", ":inputs": [] }));
    has(&graph[aggregate][":inputs"][0], json!({ ":grouping": "fields" }));
    let lag = json!({ "clicks": { "0": { "lag": 0, "unit": "bytes" } } });
    has(&get(&server, "topology/job/lag")[spout_id], json!({ "spoutId": spout_id, "spoutLagResult": lag }));
}

#[test]
fn a_window_forgets_what_the_history_keeps() {
    let (sandbox, server) = clicks();
    let emitted = |window: &str| {
        let page = get(&server, &format!("topology/job?window={window}"));
        find(&page["spouts"], "owner", "clicks")["emitted"].as_u64().unwrap()
    };
    until("the first rows have left the window", || emitted("1") == 0);
    sandbox.append("clicks.csv", "2020-01-01 00:00:03,a\n");
    until("the new row is in the window", || emitted("1") == 1);
    assert_eq!(emitted(":all-time"), 4);
    until("the history has both bursts", || {
        let history = get(&server, "topology/job/history?window=600");
        history["points"].as_array().unwrap().iter().filter(|point| point["rowsPerSecond"] != 0.0).count() >= 2
    });
}

#[test]
fn what_does_not_exist_is_named_and_not_created() {
    let (_sandbox, server) = clicks();
    for (path, status, word) in [
        ("topology/absent", 404, "absent"),
        ("topology/absent/definitions", 404, "absent"),
        ("topology/job/component/absent", 404, "absent"),
        ("topology/job?window=soon", 400, "soon"),
        ("topology/job/metrics?window=0", 400, "seconds"),
    ] {
        let (given, body) = server.admin(&format!("GET /api/v1/{path}"), &[], "");
        let body: Value = serde_json::from_str(&body).unwrap();
        assert!(given == status && body["errorMessage"].as_str().unwrap().contains(word), "{path}: {given} {body}");
    }
    assert_eq!(get(&server, "topology/summary")["topologies"].as_array().unwrap().len(), 2);
}

/// The sum of the series of `name` whose labels hold `label`.
#[track_caller]
fn metric(server: &Server, name: &str, label: &str) -> f64 {
    let (_, text) = server.admin("GET /metrics", &[], "");
    assert!(text.ends_with("# EOF\n"), "{text}");
    let series = text.lines().filter(|line| line.starts_with(&format!("tine_{name}{{")) && line.contains(label));
    let values = series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
    values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("no {name} with {label} in {text}"))
}

#[test]
fn metrics_cover_topologies_components_and_requests() {
    let (_sandbox, server) = clicks();
    assert_eq!(server.send("GET /drpc/absent", &[], "").0, 404);
    for (name, label, value) in [
        ("topology_active", "job", 1.0),
        ("topology_rejects_total", "job", 1.0),
        ("topology_restarts_total", "job", 0.0),
        ("component_emitted_total", r#"owner="clicks",kind="spout""#, 3.0),
        ("component_lag_bytes", "clicks", 0.0),
        ("component_watermark_seconds", "spout", WATERMARK_SECONDS as f64),
        ("requests_total", "drpc", 1.0),
        ("request_errors_total", "drpc", 1.0),
    ] {
        assert_eq!(metric(&server, name, label), value, "{name}");
    }
    assert!(metric(&server, "topology_commits_total", "job") > 0.0);
    assert!(metric(&server, "component_state_bytes", r#"owner="by/\"url""#) > 0.0);
}

#[test]
fn a_failing_topology_shows_its_error_and_restarts() {
    let job = JOB.replace("path =", "on_error = 'fail', path =");
    let sandbox = Sandbox::with(&[("job.sql", &job), ("clicks.csv", "ts,url\n")]);
    let server = Server::start(&sandbox, &["job.sql"]);
    sandbox.append("clicks.csv", "never,c\n");
    until("it has failed again, and waits", || {
        let page = get(&server, "topology/job");
        let names_cause = page["error"].as_str().is_some_and(|error| error.contains("never"));
        names_cause && page["restarts"] != 0 && page["uptimeSeconds"] == 0 && page["nextRestartSeconds"].is_u64()
    });
    assert!(metric(&server, "topology_restarts_total", "job") > 0.0);
    until("the metrics say so", || metric(&server, "topology_failing", "job") == 1.0);
}

#[test]
fn a_browser_without_the_token_gets_a_page_that_holds_no_data() {
    let (_sandbox, server) = clicks();
    let (status, page) = server.send("GET /", &["Accept: text/html"], "");
    assert!(status == 401 && page.contains("Sign in") && page.contains("sessionStorage"), "{page}");
    assert!(!page.contains(&server.token) && !page.contains("clicks"), "{page}");
    let inlined = ["base.css", "sign-in.js"];
    for file in std::fs::read_dir(repository().join("server/ui")).unwrap().map(Result::unwrap) {
        let name = file.file_name().into_string().unwrap();
        let is_served = (name.ends_with(".js") || name.ends_with(".css")) && !inlined.contains(&&*name);
        assert_eq!(server.admin(&format!("GET /ui/{name}"), &[], "").0, if is_served { 200 } else { 404 }, "{name}");
    }
}
