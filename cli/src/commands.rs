use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::Method;
use tine_engine::{Arguments, Engine, Options, Outcome, Script};
use tine_server::Contact;
use tine_server::control::{Message, Request, Subscribing};

use crate::Result;
use crate::arguments::{Call, Explain, Parameters, Query, Reading, Resources, Run};
use crate::backend::{Backend, hear};
use crate::client::{Client, Role};
use crate::console::Console;

const UNKNOWN_TABLE: &str = "42P01";

pub fn options(resources: &Resources, console: &Arc<Console>) -> Options {
    let (defaults, listening) = (Options::default(), console.clone());
    Options {
        workers: resources.workers.map_or(defaults.workers, usize::from),
        memory_bytes: resources.memory.unwrap_or(defaults.memory_bytes),
        listener: Arc::new(move |event| listening.on_event(event)),
        interrupt: console.interrupt.clone(),
        ..defaults
    }
}

/// Parses each (name, text). A parameter that none of them mentions is a slip, and would leave a default in force.
fn parse(texts: &[(String, String)], parameters: &Parameters) -> Result<Vec<Script>> {
    let values = parameters.values.iter().cloned().collect();
    let scripts =
        texts.iter().map(|(name, text)| Script::parse(name, text, &values)).collect::<tine_engine::Result<Vec<_>>>()?;
    Ok(Script::check_parameters(&scripts, &values).map(|()| scripts)?)
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut text = String::new();
    let decoded = |file| {
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .utf8_passthru(true)
            .build(file)
            .read_to_string(&mut text)
    };
    std::fs::File::open(path).and_then(decoded).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text)
}

pub fn read_scripts(paths: &[PathBuf], parameters: &Parameters) -> Result<Vec<Script>> {
    let read = |path: &PathBuf| Ok((path.display().to_string(), read_text(path)?));
    parse(&paths.iter().map(read).collect::<Result<Vec<_>>>()?, parameters)
}

pub fn topology_name(script: &Path) -> String {
    script.file_stem().unwrap_or(script.as_os_str()).to_string_lossy().into_owned()
}

pub fn run(run: Run, console: &Arc<Console>) -> Result {
    let script = read_scripts(std::slice::from_ref(&run.script), &run.parameters)?.remove(0);
    let options = Options { drain: run.drain, ..options(&run.resources, console) };
    if run.reset {
        script.check_afresh(&options)?;
    }
    let engine = match &run.state {
        Some(folder) => Engine::open(folder, options)?,
        None => Engine::scratch(options),
    };
    let topology = engine.topology(&run.name.unwrap_or_else(|| topology_name(&run.script)))?;
    if run.reset {
        topology.reset()?;
    }
    Ok(topology.run(&script, |outcome| console.show(outcome.into()))?)
}

pub fn query(Query { sql, parameters, reading }: Query, console: &Arc<Console>) -> Result {
    if reading.place.state.is_none() && reading.place.server.is_none() {
        return query_afresh(sql, &parameters, &reading, console);
    }
    let mut backend = Backend::open(&reading, Subscribing::UntilCaughtUp, console)?;
    let variables = parameters.values.into_iter().collect();
    backend.ask(Request { sql, variables, topology: reading.topology, ..Request::default() }, console)?;
    backend.close()
}

/// With nothing stored, views would stay empty unless their input were read, so the statements run as a script.
fn query_afresh(sql: String, parameters: &Parameters, reading: &Reading, console: &Arc<Console>) -> Result {
    let script = parse(&[("query".into(), sql)], parameters)?.remove(0);
    let engine = Engine::scratch(options(&reading.resources, console));
    let show = |outcome: Outcome| console.show_counting_writes(outcome.into());
    let ran = engine.topology_for(&script, reading.topology.as_deref()).and_then(|it| it.run(&script, show));
    ran.map_err(|error| match Contact::all().first() {
        Some(Contact { url, .. }) if error.code() == UNKNOWN_TABLE => {
            format!("{error}\nhint: to ask the server that is running, add --server {url}").into()
        }
        _ => error.into(),
    })
}

pub fn call(Call { function, args, reading }: Call, console: &Arc<Console>) -> Result {
    let client = match (Client::named(&reading.place, Role::Caller)?, &reading.place.state) {
        (Some(client), _) => client,
        (None, None) => Client::find(&reading.place, Role::Caller)?,
        (None, Some(folder)) => {
            let engine = Engine::open_existing(folder, options(&reading.resources, console))?;
            let topology = engine.topology_of_function(&function, reading.topology.as_deref())?;
            console.show(Message::Rows(topology.call(&function, Arguments::Each(&args))?));
            return Ok(());
        }
    };
    let request = client.request(Method::POST, &["drpc", &function]).query(&[("topology", &reading.topology)]);
    hear(&client, request.json(&args), |message| console.show(message))?.0
}

pub fn explain(explain: Explain, console: &Arc<Console>) -> Result {
    let script = read_scripts(&[explain.script], &explain.parameters)?.remove(0);
    console.show(Message::Plan(script.explain(&options(&Resources::default(), console))?));
    Ok(())
}
