//! The built binary, as a user meets it.

mod changes;
mod commands;
mod config;
mod datagen;
mod examples;
mod failures;
mod files;
mod functions;
mod harness;
mod inference;
mod kills;
mod library;
mod live;
mod manual;
mod monitor;
mod postgres;
mod remote;
mod remote_routes;
mod repl;
mod reruns;
mod serving;
mod shipped;
mod sinks;
mod state;
mod text;
