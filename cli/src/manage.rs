//! The commands that look after a server's topologies.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::{Value, json};
use tine_engine::{Engine, Rows, unknown};
use tine_server::Line;
use tine_server::control::Message;

use crate::Result;
use crate::arguments::{Config, Kill, Logs, Named, Place, Rebalance, Token};
use crate::client::{Client, Role};
use crate::console::Console;
use crate::serve::log_text;
use crate::settings::Settings;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
const LOG_POLL: Duration = Duration::from_millis(250);
/// More than a server keeps for a topology.
const LOG_LINES_MAX: usize = 10_000;

fn get(client: &Client, path: &[&str]) -> RequestBuilder {
    client.request(Method::GET, &[&["api", "v1"], path].concat())
}

pub fn action(client: &Client, name: &str, path: &[&str]) -> Result<RequestBuilder> {
    Engine::check_name(name)?;
    Ok(client.request(Method::POST, &[&["api", "v1", "topology", name], path].concat()))
}

fn summaries(client: &Client) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(client.json(get(client, &["topology", "summary"]))?["topologies"].take())?)
}

fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

pub fn list(place: &Place, console: &Console) -> Result {
    let topologies = summaries(&Client::find(place, Role::Admin)?)?;
    let texts = topologies.iter().map(|it| ["name", "status"].map(|field| text(&it[field])));
    let fields = ["tasksTotal", "workersTotal", "uptimeSeconds"];
    let numbers: Vec<_> = topologies.iter().map(|it| fields.map(|field| it[field].as_u64().unwrap_or(0))).collect();
    let rows = Rows::of_text(["name", "status"], texts).with_numbers(["tasks", "workers", "uptime_secs"], &numbers);
    console.show(Message::Rows(rows));
    for topology in topologies.iter().filter(|it| it["error"].is_string()) {
        console.show(Message::Warning(format!(
            "{} has stopped: {}",
            text(&topology["name"]),
            text(&topology["error"])
        )));
    }
    Ok(())
}

/// `verb` is `activate` or `deactivate`.
pub fn switch(verb: &str, Named { name, place }: Named, console: &Console) -> Result {
    let client = Client::find(&place, Role::Admin)?;
    client.send(action(&client, &name, &[verb])?)?;
    console.say(format_args!("{verb}d {name}"));
    Ok(())
}

pub fn rebalance(
    Rebalance { named: Named { name, place }, workers, executors, wait }: Rebalance,
    console: &Console,
) -> Result {
    let client = Client::find(&place, Role::Admin)?;
    let options = json!({ "numWorkers": workers, "executors": executors.into_iter().collect::<Value>() });
    let request = action(&client, &name, &["rebalance", &wait.secs.to_string()])?;
    let answer = client.json(request.json(&json!({ "rebalanceOptions": options })))?;
    console.say(format_args!("rebalanced {name}: workers = {}", answer["workers"]));
    Ok(())
}

pub fn kill(Kill { names, purge, wait, place }: Kill, console: &Console) -> Result {
    let client = Client::find(&place, Role::Admin)?;
    for name in names {
        client.send(action(&client, &name, &["kill", &wait.secs.to_string()])?.query(&[("purge", purge)]))?;
        let state = if purge { "removed" } else { "kept, for tine activate or tine kill --purge" };
        console.say(format_args!("killed {name}; its state is {state}"));
    }
    Ok(())
}

pub fn logs(Logs { name, follow, place }: Logs, console: &Console) -> Result {
    let (client, mut after) = (Client::find(&place, Role::Admin)?, 0);
    let known: Vec<String> = summaries(&client)?.iter().map(|it| text(&it["name"])).collect();
    if let Some(stray) = name.as_ref().filter(|name| !known.contains(name)) {
        return Err(unknown("topology", stray, known.iter().map(String::as_str)).into());
    }
    while !console.is_interrupted() {
        let request = get(&client, &["logs"]).query(&[("topology", &name)]).query(&[("limit", LOG_LINES_MAX)]);
        let lines: Vec<Line> =
            serde_json::from_value(client.json(request.query(&[("after", after)]))?["lines"].take())?;
        after = lines.last().map_or(after, |line| line.seq);
        for line in &lines {
            let time = chrono::DateTime::from_timestamp_micros(line.time_us).unwrap_or_default();
            let text = format!("{} {}", time.format("%Y-%m-%dT%H:%M:%S%.3fZ"), log_text(line, name.is_none()));
            console.show(Message::Plan(text.lines().map(Into::into).collect()));
        }
        if !follow {
            break;
        }
        std::thread::sleep(LOG_POLL);
    }
    Ok(())
}

pub fn ui(place: &Place, console: &Console) -> Result {
    let client = Client::find(place, Role::Admin)?;
    let token = utf8_percent_encode(client.token.as_deref().map_err(Clone::clone)?, RESERVED);
    console.show(Message::Plan(vec![format!("{}/#token={token}", client.address())]));
    Ok(())
}

pub fn token(Token { call, place }: Token, console: &Console) -> Result {
    let (admin, caller) = (Client::find(&place, Role::Admin)?.token, Client::find(&place, Role::Caller)?.token);
    // A caller that has no token of its own falls back on the admin's, which must not be handed out as the other.
    let token = match call {
        true if caller == admin => Err("the call token came from TINE_CALL_TOKEN, which is not set here".into()),
        true => caller,
        false => admin,
    };
    console.show(Message::Plan(vec![token?]));
    Ok(())
}

pub fn config(Config { key, server, trust, .. }: Config, settings: &Settings, console: &Console) -> Result {
    let rows = match server {
        None => settings.rows(key.as_deref())?,
        server => {
            let client = Client::find(&Place { server, trust, ..Place::default() }, Role::Admin)?;
            let mut all: serde_json::Map<_, _> =
                serde_json::from_value(client.json(get(&client, &["cluster", "configuration"]))?)?;
            if let Some(stray) = key.as_ref().filter(|key| !all.contains_key(*key)) {
                return Err(unknown("setting", stray, all.keys().map(String::as_str)).into());
            }
            all.retain(|name, _| key.as_ref().is_none_or(|key| key == name));
            all.sort_keys();
            Rows::of_text(["key", "value"], all.iter().map(|(key, value)| [key.clone(), text(value)]))
        }
    };
    console.show(Message::Rows(rows));
    Ok(())
}
