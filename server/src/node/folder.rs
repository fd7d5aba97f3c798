//! A slot's folder. It lasts across restarts and epochs, for as long as the slot is on this node.
//!
//! ```text
//! placement.json   whom the latest process was started as
//! lock             held by that process while it lives
//! output           what it prints
//! output.offset    how much of that is in the node's log
//! cache/           its copies of runs
//! work/            its working directory, with the program's files
//! program.json     the program that is unpacked there
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tine_cluster::{Placement, Program, Storage};

use crate::private;

const PLACEMENT: &str = "placement.json";
const PROGRAM: &str = "program.json";

#[derive(Clone)]
pub(super) struct Folder(pub PathBuf);

impl Folder {
    pub fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }

    pub fn output(&self) -> PathBuf {
        self.0.join("output")
    }

    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn placement(&self) -> Option<Placement> {
        self.read(PLACEMENT)
    }

    pub fn give_to(&self, placement: &Placement) -> io::Result<()> {
        fs::create_dir_all(self.cache())?;
        self.write(PLACEMENT, placement)
    }

    pub fn holds(&self, program: &Program) -> bool {
        self.read::<Program>(PROGRAM).as_ref() == Some(program) && self.work().is_dir()
    }

    /// Makes the working directory anew. An outage of the storage is an error of the kind `NotConnected`.
    pub fn unpack(&self, program: &Program, storage: &Storage) -> io::Result<()> {
        _ = fs::remove_file(self.0.join(PROGRAM));
        _ = fs::remove_dir_all(self.work());
        fs::create_dir_all(self.work())?;
        for (name, object) in &program.files {
            let path = self.program_file(name)?;
            let bytes = storage.get(object).map_err(|error| match error {
                tine_cluster::Error::Outage(cause) => io::Error::new(io::ErrorKind::NotConnected, cause),
                refusal => io::Error::other(refusal),
            })?;
            let bytes =
                bytes.ok_or_else(|| io::Error::other(format!("its file {name} is missing from the storage")))?;
            path.parent().map(fs::create_dir_all).transpose()?;
            // A script may run any of its files.
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o700).open(&path)?;
            file.write_all(&bytes).and_then(|()| file.sync_all())?;
        }
        self.write(PROGRAM, program)
    }

    pub fn program_file(&self, name: &str) -> io::Result<PathBuf> {
        match Path::new(name).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            true => Ok(self.work().join(name)),
            false => Err(io::Error::other(format!("its file {name} would lie outside the working directory"))),
        }
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.0.join(name)).ok()?).ok()
    }

    fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        private::replace(&self.0.join(name), &serde_json::to_vec(value)?).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_files_stay_in_the_working_directory() {
        let folder = Folder("/slot".into());
        assert_eq!(folder.program_file("./lib/split.py").unwrap(), Path::new("/slot/work/lib/split.py"));
        assert!(["../lock", "lib/../../lock", "/lock"].iter().all(|name| folder.program_file(name).is_err()));
    }
}
