//! The example that joins a file, Kafka, Redis and PostgreSQL.

use crate::harness::{Process, Sandbox, example, until};
use crate::kafka::Broker;
use crate::postgres::Postgres;
use crate::redis::Redis;

#[test]
#[ignore = "needs Kafka, Redis and PostgreSQL; run tests/services/run"]
fn each_request_in_a_web_log_is_counted_once_across_kills() {
    let (broker, redis, postgres, sandbox) = (Broker::shared(), Redis::start(), Postgres::start(), Sandbox::new());
    let request = |day: u32, url: &str, status: u32| {
        format!("192.0.2.1 - - [{day}/May/2015:10:05:03 +0000] \"GET {url} HTTP/1.1\" {status} 512\n")
    };
    let lines = [request(17, "/", 200), request(18, "/", 200), request(18, "/about", 200), request(18, "/x", 404)];
    let start = || {
        let (script, brokers) = (example("connectors/weblog.sql"), format!("brokers={}", broker.address));
        let mut command = sandbox.command(&["run", &script, "--state", "state", "-p", "input=log", "-p", &brokers]);
        command.env("REDIS_URL", &redis.url).env("PG_URL", &postgres.url);
        Process::start(command)
    };
    let views = |url: &str| redis.ask::<Option<u32>>(&format!("HGET views:{url} views")).unwrap_or(0);
    sandbox.write("log", "");
    for round in 0..3 {
        sandbox.append("log", lines.concat().repeat(1000));
        let _killed = start();
        until("some of this round is counted", || views("/about") > round * 1000);
    }
    let _last = start();
    until("Redis has it all", || views("/") >= 6000 && views("/about") >= 3000);
    let days = ["/,05-17,3000", "/,05-18,3000", "/about,05-18,3000"];
    postgres.await_rows("SELECT url, to_char(day, 'MM-DD'), views FROM daily_views ORDER BY url, day", &days);
    assert_eq!((views("/"), views("/about"), broker.read("weblog").len()), (6000, 3000, 12_000));
}
