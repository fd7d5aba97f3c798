//! A Redis of the test's own, with a password and TLS, that loses nothing when it is killed.

use std::collections::BTreeMap;
use std::process::Command;

use redis::{Client, Connection, FromRedisValue, RedisResult};

use crate::certificates;
use crate::daemon::{Daemon, free_port};
use crate::harness::Sandbox;

pub const PASSWORD: &str = "sesame-7f3";

pub type Fields = BTreeMap<String, String>;

pub struct Redis {
    pub daemon: Daemon,
    pub url: String,
    pub tls_url: String,
    /// It has `ca.pem`.
    pub folder: Sandbox,
}

fn connect(url: &str) -> RedisResult<Connection> {
    Client::open(url)?.get_connection()
}

impl Redis {
    pub fn start() -> Self {
        let (folder, port, tls_port) = (Sandbox::new(), free_port(), free_port());
        certificates::make(&folder);
        let settings = format!(
            "--bind 127.0.0.1 --port {port} --requirepass {PASSWORD} --appendonly yes --appendfsync always \
             --tls-port {tls_port} --tls-cert-file server.pem --tls-key-file server.key --tls-auth-clients no"
        );
        let mut command = Command::new("redis-server");
        command.current_dir(folder.path("")).args(settings.split_whitespace());
        let url = format!("redis://:{PASSWORD}@127.0.0.1:{port}");
        let own_url = url.clone();
        let is_ready = move || connect(&own_url).and_then(|mut it| redis::cmd("DBSIZE").exec(&mut it)).is_ok();
        let daemon = Daemon::start(command, folder.path("log"), is_ready);
        Self { daemon, url, tls_url: format!("rediss://:{PASSWORD}@localhost:{tls_port}"), folder }
    }

    /// Runs commands, which `;` parts and whose words have no spaces. Gives the last one's reply.
    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, commands: &str) -> T {
        let mut pipeline = redis::pipe();
        for command in commands.split_terminator(';') {
            let mut words = command.split_whitespace();
            pipeline.cmd(words.next().unwrap()).arg(words.collect::<Vec<_>>());
        }
        let mut replies: Vec<redis::Value> = pipeline.query(&mut connect(&self.url).unwrap()).unwrap();
        T::from_redis_value(replies.pop().unwrap()).unwrap()
    }

    #[track_caller]
    pub fn run(&self, commands: &str) {
        self.ask::<redis::Value>(commands);
    }

    /// The hashes whose names begin with `prefix`, by the rest of their names.
    pub fn hashes(&self, prefix: &str) -> BTreeMap<String, Fields> {
        let mut connection = connect(&self.url).unwrap();
        let hash = |name: String| {
            (name[prefix.len()..].to_owned(), redis::cmd("HGETALL").arg(name).query(&mut connection).unwrap())
        };
        self.ask::<Vec<String>>(&format!("KEYS {prefix}*")).into_iter().map(hash).collect()
    }

    /// One field of each of a stream's entries.
    pub fn stream(&self, key: &str, field: &str) -> Vec<String> {
        let entries: Vec<redis::Value> = self.ask(&format!("XRANGE {key} - +"));
        entries.into_iter().map(|it| <(String, Fields)>::from_redis_value(it).unwrap().1[field].clone()).collect()
    }
}
