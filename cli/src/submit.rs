//! `tine submit`, and the files that travel with a script to a cluster.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use reqwest::blocking::Body;
use tine_engine::Script;
use tine_engine::multilang::Program;
use tine_server::Manifest;
use tine_server::control::{Remarks, Request};

use crate::Result;
use crate::arguments::Submit;
use crate::client::{Client, Role};
use crate::commands::{read_text, topology_name};
use crate::console::Console;
use crate::manage::action;

pub fn run(Submit { script: path, parameters, name, workers, place, args }: Submit, console: &Console) -> Result {
    let is_executable = is_executable(&path);
    if is_executable && !parameters.values.is_empty() || !is_executable && !args.is_empty() {
        return Err("a script takes -p NAME=VALUE, and an executable takes arguments after --".into());
    }
    let request = Request {
        sql: if is_executable { String::new() } else { read_text(&path)? },
        file: Some(path.display().to_string()),
        variables: parameters.values.into_iter().collect(),
        directory: Some(std::env::current_dir()?),
        workers: workers.map(Into::into),
        ..Request::default()
    };
    let (client, name) = (Client::find(&place, Role::Admin)?, name.unwrap_or(topology_name(&path)));
    // The server tells what is wrong with a script.
    let script = Script::parse("", &request.sql, &request.variables).ok().filter(|it| !it.commands().is_empty());
    let submission = match script {
        _ if is_executable && !client.is_nimbus()? => {
            let (path, hint) = (path.display(), "run it by itself, or submit it to tine nimbus");
            return Err(format!("{path} is an executable, which only a cluster takes\nhint: {hint}").into());
        }
        _ if is_executable => {
            let file = text(Path::new(path.file_name().unwrap_or_default()))?;
            let command = [file.clone()].into_iter().chain(args).collect();
            action(&client, &name, &["program"])?.body(upload(request, vec![(file, path)], command)?)
        }
        Some(script) if client.is_nimbus()? => {
            action(&client, &name, &["program"])?.body(upload(request, files_of(&script)?, Vec::new())?)
        }
        _ => action(&client, &name, &["submit"])?.json(&request),
    };
    let remarks: Option<Remarks> = serde_json::from_value(client.json(submission)?["remarks"].take())?;
    remarks.into_iter().flat_map(|remarks| remarks.0).for_each(|remark| console.show(remark));
    console.say(format_args!("submitted {name} to {}", client.address()));
    Ok(())
}

/// What is read from a pipe would be missing from its script.
fn is_executable(path: &Path) -> bool {
    let mut start = [0; 4];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\x7fELF"
}

/// The files that its commands name by relative paths, and the Python files beside them.
fn files_of(script: &Script) -> Result<Vec<(String, PathBuf)>> {
    let mut files = BTreeSet::new();
    for (command, directory) in script.commands() {
        let paths = Program::new(command).words().unwrap_or_default().into_iter();
        let paths = paths.map(|word| Path::new(".").join(directory).join(word));
        for path in paths.filter(|path| path.is_relative() && path.is_file()) {
            let folder = path.parent().unwrap_or(&path);
            let beside = folder.read_dir().map_err(unreadable(folder))?.flatten().map(|entry| entry.path());
            files.extend(beside.filter(|path| path.extension().is_some_and(|it| it == "py") && path.is_file()));
            files.insert(path);
        }
    }
    let below = |path: &Path| path.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>();
    files.into_iter().map(|path| Ok((text(&below(&path))?, path))).collect()
}

fn text(path: &Path) -> Result<String> {
    Ok(path.to_str().ok_or_else(|| format!("the name of {} is not UTF-8", path.display()))?.into())
}

fn unreadable(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| format!("cannot read {}: {error}", path.display())
}

/// Each file has its name on the cluster, and its path here.
fn upload(request: Request, files: Vec<(String, PathBuf)>, command: Vec<String>) -> Result<Body> {
    let (mut manifest, mut contents) = (Manifest { request, files: Vec::new(), command }, Vec::new());
    for (name, path) in &files {
        manifest.files.push((name.clone(), path.metadata().map_err(unreadable(path))?.len()));
    }
    manifest.check()?;
    for ((_, path), (_, len)) in files.iter().zip(&manifest.files) {
        contents.push(File::open(path).map_err(unreadable(path))?.take(*len));
    }
    let head = serde_json::to_string(&manifest)? + "\n";
    let len = head.len() as u64 + manifest.files.iter().map(|(_, len)| len).sum::<u64>();
    let head: Box<dyn Read + Send> = Box::new(io::Cursor::new(head));
    Ok(Body::sized(contents.into_iter().fold(head, |before, file| Box::new(before.chain(file))), len))
}
