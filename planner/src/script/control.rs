//! BEGIN, COMMIT and their kin.

use super::tokens::Cursor;
use crate::Result;

#[derive(Clone, Debug)]
pub enum Control {
    Begin(Modes),
    /// SET TRANSACTION.
    Set(Modes),
    Commit,
    Rollback,
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

/// Each is `None` unless it is stated.
#[derive(Clone, Copy, Debug, Default)]
pub struct Modes {
    pub isolation: Option<Isolation>,
    pub read_only: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Isolation {
    #[default]
    ReadCommitted,
    RepeatableRead,
    Serializable,
}

pub(super) fn parse(cursor: &mut Cursor) -> Result<Option<Control>> {
    let mut starts = |verbs: &[&str]| {
        let found = verbs.iter().any(|verb| cursor.words(verb));
        _ = found && (cursor.words("TRANSACTION") || cursor.words("WORK"));
        found
    };
    let savepoint = |cursor: &mut Cursor| {
        cursor.words("SAVEPOINT");
        cursor.name()
    };
    Ok(Some(if starts(&["BEGIN", "START TRANSACTION"]) {
        Control::Begin(modes(cursor)?)
    } else if starts(&["COMMIT", "END"]) {
        Control::Commit
    } else if starts(&["ROLLBACK", "ABORT"]) {
        if cursor.words("TO") { Control::RollbackTo(savepoint(cursor)?) } else { Control::Rollback }
    } else if cursor.words("SET TRANSACTION") {
        Control::Set(modes(cursor)?)
    } else if cursor.words("SAVEPOINT") {
        Control::Savepoint(cursor.name()?)
    } else if cursor.words("RELEASE") {
        Control::Release(savepoint(cursor)?)
    } else {
        return Ok(None);
    }))
}

fn modes(cursor: &mut Cursor) -> Result<Modes> {
    const LEVELS: [(&str, Isolation); 4] = [
        ("ISOLATION LEVEL READ UNCOMMITTED", Isolation::ReadCommitted),
        ("ISOLATION LEVEL READ COMMITTED", Isolation::ReadCommitted),
        ("ISOLATION LEVEL REPEATABLE READ", Isolation::RepeatableRead),
        ("ISOLATION LEVEL SERIALIZABLE", Isolation::Serializable),
    ];
    let mut modes = Modes::default();
    while !cursor.is_done() {
        if let Some((_, level)) = LEVELS.into_iter().find(|(words, _)| cursor.words(words)) {
            modes.isolation = Some(level);
        } else if let Some((_, read_only)) =
            [("READ ONLY", true), ("READ WRITE", false)].into_iter().find(|(words, _)| cursor.words(words))
        {
            modes.read_only = Some(read_only);
        } else if !cursor.words("DEFERRABLE") && !cursor.words("NOT DEFERRABLE") {
            return Err(cursor.expected("ISOLATION LEVEL, READ ONLY or READ WRITE"));
        }
        cursor.token(&sqlparser::tokenizer::Token::Comma);
    }
    Ok(modes)
}
