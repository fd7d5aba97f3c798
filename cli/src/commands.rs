use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tine_engine::{Arguments, Engine, Options, Outcome, Script};
use tine_server::{Contact, Level, Limits, Server, Settings};

use crate::Result;
use crate::arguments::{Call, Explain, Parameters, Query, Reading, Resources, Run, Serve};
use crate::console::Console;

fn options(resources: &Resources, console: &Arc<Console>) -> Options {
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

fn read_scripts(paths: &[PathBuf], parameters: &Parameters) -> Result<Vec<Script>> {
    let read = |path: &PathBuf| {
        let mut text = String::new();
        let decoded = |file| {
            encoding_rs_io::DecodeReaderBytesBuilder::new()
                .strip_bom(true)
                .utf8_passthru(true)
                .build(file)
                .read_to_string(&mut text)
        };
        std::fs::File::open(path)
            .and_then(decoded)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        Ok((path.display().to_string(), text))
    };
    parse(&paths.iter().map(read).collect::<Result<Vec<_>>>()?, parameters)
}

fn topology_name(script: &Path) -> String {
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
    Ok(topology.run(&script, |outcome| console.show(&outcome))?)
}

fn open(reading: &Reading, console: &Arc<Console>) -> Result<Engine> {
    let options = options(&reading.resources, console);
    Ok(match &reading.state {
        Some(folder) => Engine::open_existing(folder, options)?,
        None => Engine::scratch(options),
    })
}

pub fn query(query: Query, console: &Arc<Console>) -> Result {
    let script = parse(&[("query".into(), query.sql)], &query.parameters)?.remove(0);
    let engine = open(&query.reading, console)?;
    let topology = engine.topology_for(&script, query.reading.topology.as_deref())?;
    let show = |outcome| {
        if let Outcome::Written(rows) = outcome {
            console.say(format_args!("{rows} row{} written", if rows == 1 { "" } else { "s" }));
        }
        console.show(&outcome);
    };
    match query.reading.state {
        Some(_) => topology.execute_script(&script, show)?,
        // With nothing stored, views would stay empty unless their input were read.
        None => topology.run(&script, show)?,
    }
    Ok(engine.stop()?)
}

pub fn call(call: Call, console: &Arc<Console>) -> Result {
    let topology =
        open(&call.reading, console)?.topology_of_function(&call.function, call.reading.topology.as_deref())?;
    console.show(&Outcome::Rows(topology.call(&call.function, Arguments::Each(&call.args))?));
    Ok(())
}

pub fn explain(explain: Explain, console: &Arc<Console>) -> Result {
    let script = read_scripts(&[explain.script], &explain.parameters)?.remove(0);
    console.show(&Outcome::Plan(script.explain(&options(&Resources::default(), console))?));
    Ok(())
}

pub fn serve(serve: Serve, console: &Arc<Console>) -> Result {
    let scripts = read_scripts(&serve.scripts, &serve.parameters)?;
    let names: Vec<String> = serve.scripts.iter().map(|path| topology_name(path)).collect();
    if let Some((_, twice)) = names.iter().enumerate().find(|(position, name)| names[..*position].contains(name)) {
        return Err(format!("two scripts would both be the topology \"{twice}\"; rename one").into());
    }
    let mut settings = Settings {
        state: serve.state.clone(),
        http: serve.http,
        pg: serve.pg,
        thrift: serve.thrift,
        thrift_open: serve.thrift_open,
        allow_plain_text: serve.allow_plain_text,
        tls_cert: serve.tls_cert,
        tls_key: serve.tls_key,
        token: std::env::var("TINE_TOKEN").ok(),
        call_token: std::env::var("TINE_CALL_TOKEN").ok(),
        limits: Limits::default(),
    };
    for (name, _) in settings.limits.list() {
        if let Ok(value) = std::env::var(format!("TINE_{}", name.to_uppercase())) {
            settings.limits.set(&name, &value)?;
        }
    }
    let echoing = console.clone();
    let server = Server::bind(settings)?.echo(move |line| {
        let level = match line.level {
            Level::Info => "",
            Level::Warning => "warning: ",
            Level::Error => "error: ",
        };
        let topology = line.topology.as_ref().map_or(String::new(), |name| format!("topology {name}: "));
        echoing.say(format_args!("{level}{}", crate::format::printable(&(topology + &line.text))));
    });
    let engine = Arc::new(Engine::open(&serve.state, options(&serve.resources, console))?);
    console.serves();
    let on_ready = |contact: &Contact| console.say(format_args!("serving DRPC at {}/drpc", contact.url));
    Ok(server.serve(engine, names.into_iter().zip(scripts).collect(), console.interrupt.clone(), on_ready)?)
}
