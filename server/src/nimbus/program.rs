//! Taking in the files that travel with a topology. The body is a [`Manifest`] on one line, and then each file's bytes.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use tine_cluster::{Program, Spec, Storage};

use super::Gateway;
use super::manage::{Answer, Command, action};
use crate::control::{self, Request, success};
use crate::http::{Failure, Upload, blocking};

const PIECE_BYTES: usize = 1 << 20;
/// A record in ZooKeeper holds 1 MB.
const PROGRAM_JSON_BYTES_MAX: usize = 512 << 10;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    /// For an executable, only its number of workers counts.
    pub request: Request,
    /// Each one's path below the working directory, and its length.
    pub files: Vec<(String, u64)>,
    /// The one of them to run, and its arguments. A script has none.
    pub command: Vec<String>,
}

impl Manifest {
    pub const BYTES_MAX: u64 = 1 << 30;
    pub const FILES_MAX: usize = 1000;

    /// Refuses what could not be unpacked, or only outside the working directory.
    pub fn check(&self) -> Result<(), String> {
        let paths = || self.files.iter().map(|(path, _)| path);
        if paths().count() > Self::FILES_MAX {
            return Err(format!("at most {} files can travel with a topology", Self::FILES_MAX));
        }
        if self.files.iter().fold(0, |sum, (_, len)| len.saturating_add(sum)) > Self::BYTES_MAX {
            return Err(format!("at most {} MiB can travel with a topology", Self::BYTES_MAX >> 20));
        }
        let is_odd = |part: &str| ["", ".", ".."].contains(&part) || part.contains(char::is_control);
        if let Some(path) = paths().find(|path| path.split('/').any(is_odd)) {
            return Err(format!("{path:?} cannot travel with a topology, since it is not below the working directory"));
        }
        match self.command.first() {
            Some(name) if paths().all(|path| path != name) => Err(format!("{name:?} is not among the files")),
            _ => Ok(()),
        }
    }
}

pub(super) async fn submit(State(gateway): State<Arc<Gateway>>, Path(id): Path<String>, body: Body) -> Answer {
    let (limits, name) = (gateway.front.settings.limits, id.clone());
    let mut input = BufReader::new(Upload::new(body, &limits));
    let (manifest, input) = blocking(move || {
        let mut line = Vec::new();
        (&mut input).take(limits.body_bytes_max as u64).read_until(b'\n', &mut line).map_err(unread)?;
        let mut manifest: Manifest = control::read_json(&line)?;
        let checked = manifest.check().map_err(Failure::bad_request).and_then(|()| {
            manifest.request.workers.map(control::check_workers).transpose()?;
            if manifest.command.is_empty() {
                manifest.request.files = Some(manifest.files.iter().map(|(path, _)| path.clone()).collect());
                manifest.request = control::read_submission(std::mem::take(&mut manifest.request), &name)?.0;
            }
            Ok(())
        });
        checked.inspect_err(|_| input.get_mut().discard_rest()).map(|()| (manifest, input))
    })
    .await?;
    Command::run(gateway, id, async move |command| {
        let (before, storage) = (command.spec().await?, command.gateway.cluster.storage.clone());
        let mut spec = before.clone().unwrap_or_else(|| Spec::new(&command.name));
        let (Manifest { request, files, command: words }, earlier) = (manifest, spec.program.clone());
        let (folder, storing, known) = (format!("topologies/{}/files", spec.id), storage.clone(), earlier.clone());
        let stored = blocking(move || store(input, files, &folder, &known, &storing)).await?;
        // What earlier scripts defined may still need their files.
        let files: BTreeMap<_, _> = earlier.files.iter().cloned().chain(stored).collect();
        let is_script = words.is_empty();
        spec.program.files = files.into_iter().collect();
        spec.program.command = if is_script { spec.program.command } else { words };
        let objects: Vec<String> = [&earlier, &spec.program].into_iter().flat_map(objects_of).cloned().collect();
        let answer = match control::to_json(&spec.program)?.len() > PROGRAM_JSON_BYTES_MAX {
            true => Err(Failure::bad_request("the topology has too many files, or arguments that are too long")),
            false if is_script => command.submit(before.as_ref(), spec, request).await,
            false => start_executable(&command, before.as_ref(), spec, request.workers).await,
        };
        if let Ok(now) = command.spec().await {
            let program = now.map(|spec| spec.program).unwrap_or_default();
            let unused = objects.into_iter().filter(|object| objects_of(&program).all(|used| used != object)).collect();
            _ = blocking(move || Ok(storage.delete(unused)?)).await;
        }
        answer
    })
    .await
}

/// Its workers submit their topology themselves as they start.
async fn start_executable(command: &Command, before: Option<&Spec>, spec: Spec, workers: Option<usize>) -> Answer {
    let revival = spec.is_killed.then(|| action(&command.name, &["activate"], Default::default()));
    command
        .launch(before, Spec { workers: workers.unwrap_or(spec.workers), is_killed: false, ..spec }, revival)
        .await?;
    Ok(Json(success("submit", &command.name)).into_response())
}

fn objects_of(program: &Program) -> impl Iterator<Item = &String> {
    program.files.iter().map(|(_, object)| object)
}

fn unread(error: io::Error) -> Failure {
    Failure::bad_request(format!("the upload is incomplete: {error}"))
}

/// Gives each file's path and object. All go to a temporary file first, since an object is named after its content,
/// and an upload that breaks off must leave none.
fn store(
    mut input: impl Read,
    files: Vec<(String, u64)>,
    folder: &str,
    earlier: &Program,
    storage: &Storage,
) -> Result<Vec<(String, String)>, Failure> {
    let unkept = |error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, format!("cannot keep the upload: {error}"));
    let (spool, mut piece) = (Arc::new(tempfile::tempfile().map_err(unkept)?), vec![0; PIECE_BYTES]);
    let mut objects = Vec::new();
    for (_, len) in &files {
        let mut hash = Context::new(&SHA256);
        for start in (0..*len).step_by(PIECE_BYTES) {
            let piece = &mut piece[..(len - start).min(PIECE_BYTES as u64) as usize];
            input.read_exact(piece).map_err(unread)?;
            hash.update(piece);
            (&*spool).write_all(piece).map_err(unkept)?;
        }
        objects.push(format!("{folder}/{}", hex::encode(hash.finish())));
    }
    let mut offset = 0;
    for ((_, len), object) in files.iter().zip(&objects) {
        if objects_of(earlier).all(|known| known != object) {
            storage.upload(object, spool.clone(), offset..offset + len)?;
        }
        offset += len;
    }
    Ok(files.into_iter().map(|(path, _)| path).zip(objects).collect())
}
