use std::fmt::Display;
use std::io;

/// What is wrong with a source's or a sink's definition.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SpecError {
    /// The option key or column name to underline.
    pub subject: Option<String>,
    pub message: String,
    pub hint: Option<String>,
}

impl SpecError {
    pub(crate) fn new(subject: &str, message: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), message: message.into(), hint: None }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// `word` is not one of `choices`. The hint is the nearest of them, or else all of them.
    pub(crate) fn unknown(subject: &str, what: &str, word: &str, choices: &[&str]) -> Self {
        Self::new(subject, format!("unknown {what} '{word}'")).hint(match nearest(word, choices.iter().copied()) {
            Some(choice) => format!("did you mean '{choice}'?"),
            None => format!("the choices are {}", choices.join(", ")),
        })
    }
}

/// The choice that `word` is most likely a misspelling of.
pub(crate) fn nearest<'a>(word: &str, choices: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = choices.map(|choice| (strsim::normalized_damerau_levenshtein(&word, &choice.to_lowercase()), choice));
    scored.filter(|(score, _)| *score >= 0.6).min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, choice)| choice)
}

/// Why a source cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A replay needs input that can no longer be read.
    #[error("{0}")]
    HistoryGone(String),
    #[error("cannot read {path}: {source}")]
    Io { path: String, source: io::Error },
    #[error("no file matches {0}")]
    NoFiles(String),
    /// The input as a whole is not what the options describe.
    #[error("{path}: {reason}")]
    Unreadable { path: String, reason: String },
    #[error("{0} has changed in the part that was already read; undo the change, or start afresh with --reset")]
    Edited(String),
    #[error("{0} was moved or cut short while it was being read; run again to go on")]
    Disturbed(String),
    /// A bad record, under `on_error = 'fail'`.
    #[error("{position}: {reason}")]
    Record { position: String, reason: String },
    #[error("the stored positions were written by another connector or version; start afresh with --reset")]
    Positions,
    /// Another thread failed, for this reason, on an earlier part of the input.
    #[error("{0}")]
    Abandoned(String),
}

impl Error {
    pub(crate) fn io(path: impl Display, source: io::Error) -> Self {
        Self::Io { path: path.to_string(), source }
    }
}

/// The start of a value, quoted for a message.
pub(crate) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
