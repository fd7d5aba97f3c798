//! The built binary with real clients, servers and a browser. `tests/services/run` installs them, and runs these.

#[expect(dead_code, reason = "the product tests use the rest of it")]
#[path = "../product/harness/mod.rs"]
mod harness;

mod avro;
mod browser;
mod catch_up;
mod certificates;
mod chaos;
mod cluster;
mod daemon;
mod duckdb;
mod kafka;
mod manual;
mod multilang;
mod pg_clients;
mod postgres;
mod rabbitmq;
mod redis;
mod s3;
mod serving;
mod shell_functions;
mod webhook;
mod weblog;
