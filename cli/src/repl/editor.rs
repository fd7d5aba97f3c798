//! The line editor: history, completion, and knowing when a statement is whole.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::highlight::Highlighter;
use rustyline::hint::Hinter;
use rustyline::history::FileHistory;
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Behavior, CompletionType, Config, Context, Helper};
use tine_engine::split_statements;

use crate::Result;

const HISTORY_ENTRIES_MAX: usize = 2000;

const KEYWORDS: &str = "AFTER ALL AND AS ASC BEGIN BETWEEN BIGINT BOOLEAN BY CALL CASCADE CASE CAST COMMIT CREATE \
    CUMULATE DATE DECIMAL DELETE DESC DESCRIBE DISTINCT DOUBLE DROP DRPC ELSE EMIT END EXCEPT EXISTS EXPLAIN FLUSH FROM \
    FULL FUNCTION GROUP HAVING HOP IN INDEX INSERT INT INTERSECT INTERVAL INTO IS JOIN KEY LEFT LIKE LIMIT MATERIALIZED \
    NOT NULL OFFSET ON OR ORDER OVER PARTITION PRIMARY REPLACE RIGHT ROLLBACK SELECT SESSION SET SHOW SINK SOURCE \
    SUBSCRIBE TABLE TEXT THEN TIMESTAMP TO TUMBLE UNION UNNEST UPDATE USING VALUES VIEW WATERMARK WHEN WHERE WINDOW WITH";

const STEPS: &str = "aggregate batchGlobal broadcast each filter firstN flatMap global groupBy join map maxBy merge \
    minBy name newValuesStream parallelismHint partitionAggregate partitionBy peek persist persistentAggregate project \
    shuffle slidingWindow stateQuery tumblingWindow";

/// Whether the text is a backslash command, holds no statement, or has a semicolon after its last.
pub fn is_whole(text: &str) -> bool {
    let count = |text: &str| split_statements(text).ok().map(|statements| statements.len());
    // One more word starts a statement only if none is under way.
    text.trim_start().starts_with('\\')
        || count(text).zip(count(&format!("{text}\nx"))).is_some_and(|(without, with)| with > without)
}

/// The names in the current topology.
#[derive(Default)]
struct Vocabulary(Vec<String>);

impl Completer for Vocabulary {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context) -> rustyline::Result<(usize, Vec<String>)> {
        let before = line[..cursor].trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        let typed = &line[before.len()..cursor];
        let in_typed_case =
            |word: &str| if typed.starts_with(char::is_lowercase) { word.to_lowercase() } else { word.into() };
        let mut words: Vec<String> = match before.trim_end().ends_with("|>") {
            true => STEPS.split(' ').map(Into::into).collect(),
            false if typed.is_empty() || before.starts_with('\\') => self.0.iter().map(|name| quoted(name)).collect(),
            false => KEYWORDS.split(' ').map(in_typed_case).chain(self.0.iter().map(|name| quoted(name))).collect(),
        };
        let typed = typed.to_lowercase();
        words.retain(|word| word.trim_start_matches('"').to_lowercase().starts_with(&typed));
        words.retain(|word| !word.contains(char::is_control));
        words.sort();
        words.dedup();
        Ok((before.len(), words))
    }
}

fn quoted(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_lowercase() || c.is_ascii_digit() || c == '_')
        && !name.starts_with(|c: char| c.is_ascii_digit());
    if is_plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

impl Validator for Vocabulary {
    fn validate(&self, context: &mut ValidationContext) -> rustyline::Result<ValidationResult> {
        Ok(if is_whole(context.input()) { ValidationResult::Valid(None) } else { ValidationResult::Incomplete })
    }
}

impl Hinter for Vocabulary {
    type Hint = String;
}

impl Highlighter for Vocabulary {}

impl Helper for Vocabulary {}

pub struct Editor {
    editor: rustyline::Editor<Vocabulary, FileHistory>,
    history: Option<PathBuf>,
}

/// Statements hold data, so only their owner may read the file.
fn history_file() -> Option<PathBuf> {
    let folder = tine_server::user_folder()?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
    let path = folder.join("history");
    File::options().append(true).create(true).mode(0o600).open(&path).ok().map(|_| path)
}

impl Editor {
    pub fn new() -> Result<Self> {
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .completion_type(CompletionType::List)
            .history_ignore_space(true)
            .max_history_size(HISTORY_ENTRIES_MAX)?;
        let mut editor = rustyline::Editor::with_config(config.build())?;
        let history = history_file().filter(|path| editor.load_history(path).is_ok());
        Ok(Self { editor, history })
    }

    /// Whole statements or a command; empty text after Ctrl-C; `None` after Ctrl-D.
    pub fn read(&mut self, prompt: &str, names: &[String]) -> Result<Option<String>> {
        self.editor.set_helper(Some(Vocabulary(names.to_vec())));
        match self.editor.readline(prompt) {
            Ok(text) => {
                self.editor.add_history_entry(text.trim_end())?;
                // A full disk is no reason to refuse the statement.
                let _ = self.history.as_ref().map(|path| self.editor.append_history(path));
                Ok(Some(text))
            }
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
