//! The statements that concern the connection itself.

use super::problem::Result;
use super::settings::{self, ISOLATION, LEVELS, READ_ONLY};
use super::words::Words;

/// Settings with their new values. None is the value at the start of the connection.
type Assignments = Vec<(&'static str, Option<String>)>;

pub(super) enum Command {
    Begin(Assignments),
    Commit,
    Rollback,
    Set {
        assignments: Assignments,
        is_local: bool,
    },
    Reset(Option<&'static str>),
    Show(&'static str),
    Deallocate(Option<String>),
    DiscardAll,
    /// What pools send to clear things that Tine never has, with its tag.
    Idle(&'static str),
}

const FIRST_WORDS: [&str; 13] = [
    "begin",
    "start",
    "commit",
    "end",
    "rollback",
    "abort",
    "set",
    "reset",
    "show",
    "deallocate",
    "discard",
    "unlisten",
    "close",
];

impl Command {
    /// None if the statement is for the engine.
    pub fn parse(first_word: &str, text: &str) -> Result<Option<Self>> {
        if !FIRST_WORDS.contains(&first_word) {
            return Ok(None);
        }
        let mut words = Words::new(text)?;
        // A pipeline may have any name.
        if !words.take(first_word) || words.take("=") {
            return Ok(None);
        }
        let command = match first_word {
            "set" => set(&mut words)?,
            "reset" if words.take("all") => Some(Self::Reset(None)),
            "reset" => setting(&mut words).map(|name| Self::Reset(Some(name))),
            "show" => setting(&mut words).map(Self::Show),
            "deallocate" => {
                words.take("prepare");
                Some(Self::Deallocate(if words.take("all") { None } else { Some(words.name()?) }))
            }
            "discard" if words.take("all") => Some(Self::DiscardAll),
            "discard" => words.take_any(&["plans", "sequences", "temp", "temporary"]).map(|_| Self::Idle("DISCARD")),
            "unlisten" => words.take("*").then_some(Self::Idle("UNLISTEN")),
            "close" => words.take("all").then_some(Self::Idle("CLOSE CURSOR ALL")),
            _ => {
                words.take_any(&["work", "transaction"]);
                words.take("and no chain");
                Some(match first_word {
                    "begin" | "start" => Self::Begin(modes(&mut words, [ISOLATION, READ_ONLY])?),
                    _ if words.take("to") => return Ok(None),
                    "commit" | "end" => Self::Commit,
                    _ => Self::Rollback,
                })
            }
        };
        command.map(|command| words.expect_end().map(|()| command)).transpose()
    }
}

fn setting(words: &mut Words) -> Option<&'static str> {
    let phrases = [("time zone", "TimeZone"), ("transaction isolation level", ISOLATION), ("names", "client_encoding")];
    let by_phrase = phrases.iter().find(|(phrase, _)| words.take(phrase)).map(|(_, name)| *name);
    by_phrase.or_else(|| settings::known(&words.name().ok()?))
}

fn set(words: &mut Words) -> Result<Option<Command>> {
    let is_local = words.take_any(&["local", "session"]) == Some("local");
    let assignments = if words.take("characteristics as transaction") {
        modes(words, ["default_transaction_isolation", "default_transaction_read_only"])?
    } else if words.take("transaction") {
        modes(words, [ISOLATION, READ_ONLY])?
    } else {
        let Some(name) = setting(words) else { return Ok(None) };
        words.take_any(&["=", "to"]);
        vec![(name, if words.take("default") { None } else { Some(words.list(Words::value)?.join(", ")) })]
    };
    Ok(Some(Command::Set { assignments, is_local }))
}

fn modes(words: &mut Words, [isolation, read_only]: [&'static str; 2]) -> Result<Assignments> {
    let mut modes = Vec::new();
    while let Some(phrase) =
        words.take_any(&["isolation level", "read only", "read write", "deferrable", "not deferrable", ","])
    {
        let (name, value) = match phrase {
            "isolation level" => (isolation, words.take_any(&LEVELS).ok_or_else(|| words.expected("a level"))?),
            "read only" => (read_only, "on"),
            "read write" => (read_only, "off"),
            _ => continue,
        };
        modes.push((name, Some(value.into())));
    }
    Ok(modes)
}
