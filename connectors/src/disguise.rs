//! Keeps a secret in a source's path out of all that is stored or shown.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use tine_runtime::{Backlog, Cut, Failure, Next, Output, Split, Spout, Waker};

use crate::Error;

/// The start of a path, up to the end of its last secret, and what stands for it. The default hides nothing.
#[derive(Clone, Debug, Default)]
pub struct Disguise {
    real: String,
    shown: String,
}

fn swap_start(path: &OsStr, from: &str, to: &str) -> OsString {
    let rest = path.as_bytes().strip_prefix(from.as_bytes());
    rest.map_or_else(|| path.into(), |rest| OsString::from_vec([to.as_bytes(), rest].concat()))
}

impl Disguise {
    pub fn new(real: &str, shown: &str) -> Self {
        let [real, shown] = [real, shown].map(|path| path.strip_prefix("file://").unwrap_or(path));
        let same = real.chars().rev().zip(shown.chars().rev()).take_while(|(a, b)| a == b);
        let same_bytes: usize = same.map(|(c, _)| c.len_utf8()).sum();
        match [real, shown].map(|path| &path[..path.len() - same_bytes]) {
            ["", _] => Self::default(),
            [real, shown] => Self { real: real.into(), shown: shown.into() },
        }
    }

    pub fn hide(&self, path: &OsStr) -> OsString {
        swap_start(path, &self.real, &self.shown)
    }

    pub fn reveal(&self, path: &OsStr) -> OsString {
        swap_start(path, &self.shown, &self.real)
    }

    pub fn label(&self, path: impl AsRef<OsStr>) -> String {
        self.hide(path.as_ref()).to_string_lossy().into_owned()
    }

    /// Hides the secret in the errors of opening a spout, and in all that it gives later.
    pub fn cover(&self, opened: Result<Box<dyn Spout>, Error>) -> Result<Box<dyn Spout>, Error> {
        match opened {
            Ok(spout) if !self.real.is_empty() => Ok(Box::new(Covered(spout, self.clone()))),
            opened => opened.map_err(|error| self.error(error)),
        }
    }

    fn error(&self, mut error: Error) -> Error {
        if let Error::Io { path, .. }
        | Error::Unreadable { path, .. }
        | Error::NoFiles(path)
        | Error::Edited(path)
        | Error::Disturbed(path)
        | Error::HistoryGone(path) = &mut error
        {
            *path = self.label(&*path);
        } else if let Error::Abandoned(message) = &mut error {
            *message = message.replace(&self.real, &self.shown);
        }
        error
    }

    fn failure(&self, failure: Failure) -> Failure {
        failure.downcast().map_or_else(|other| other, |error| self.error(*error).into())
    }
}

struct Covered<T>(T, Disguise);

impl Spout for Covered<Box<dyn Spout>> {
    fn next_split(&mut self, waker: &Waker) -> Result<Next, Failure> {
        Ok(match self.0.next_split(waker).map_err(|failure| self.1.failure(failure))? {
            Next::Split(split) => Next::Split(Box::new(Covered(split, self.1.clone()))),
            other => other,
        })
    }

    fn cut(&mut self, txid: u64) -> Result<Cut, Failure> {
        self.0.cut(txid).map_err(|failure| self.1.failure(failure))
    }

    fn ack(&mut self, txid: u64) {
        self.0.ack(txid);
    }

    fn is_finite(&self) -> bool {
        self.0.is_finite()
    }

    fn backlog(&self) -> Backlog {
        self.0.backlog()
    }
}

impl Split for Covered<Box<dyn Split>> {
    fn read(self: Box<Self>, out: &mut dyn Output) -> Result<(), Failure> {
        self.0.read(out).map_err(|failure| self.1.failure(failure))
    }
}
