//! The names of the options, and how their values are spelt.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use crate::SpecError;

pub struct Known {
    /// The first is the name that the code and the messages use. One that ends in `*` stands for all that begin so.
    names: &'static [&'static str],
    /// The connectors or formats that take it; empty means all of them.
    scopes: &'static [&'static str],
}

const fn known(names: &'static [&'static str], scopes: &'static [&'static str]) -> Known {
    Known { names, scopes }
}

/// One of a connector's own options.
pub const fn own(names: &'static [&'static str]) -> Known {
    known(names, &[])
}

impl Known {
    fn is(&self, key: &str) -> bool {
        self.names.iter().any(|name| name.strip_suffix('*').map_or(*name == key, |start| key.starts_with(start)))
    }
}

const KNOWN: &[Known] = &[
    known(&["connector"], &[]),
    known(&["format", "value.format"], &[]),
    known(&["key.format"], &["kafka"]),
    known(&["primary_key"], &["sink"]),
    known(&["on_error"], &[]),
    known(&["scan.watermark.idle-timeout", "idle_timeout"], &[]),
    known(&["scan.watermark.max-future", "max_future"], &[]),
    known(&["path"], &["file"]),
    known(&["follow"], &["file"]),
    known(&["source.monitor-interval", "poll_interval"], &["file"]),
    known(&["rows"], &["fixed"]),
    known(&["batch_size"], &["fixed"]),
    known(&["cycle"], &["fixed"]),
    known(&["encoding", "charset", "raw.charset"], &[]),
    known(&["line_ending"], &[]),
    known(&["skip_rows", "skip"], &[]),
    known(&["null_literal", "null", "csv.null-literal", "regex.null-literal"], &[]),
    known(&["decimal_separator"], &[]),
    known(&["thousands_separator"], &[]),
    known(&["timestamp_format"], &[]),
    known(&["timestamp_unit"], &[]),
    known(&["date_format"], &[]),
    known(&["header", "csv.header"], &["csv"]),
    known(&["delimiter", "csv.field-delimiter", "separator", "sep"], &["csv"]),
    known(&["quote", "csv.quote-character"], &["csv"]),
    known(&["csv.disable-quote-character"], &["csv"]),
    known(&["trim"], &["csv"]),
    known(
        &[
            "ignore_parse_errors",
            "csv.ignore-parse-errors",
            "json.ignore-parse-errors",
            "debezium-json.ignore-parse-errors",
        ],
        &["csv", "json", "debezium-json"],
    ),
    known(&["json.timestamp-format.standard", "debezium-json.timestamp-format.standard"], &["json", "debezium-json"]),
    known(
        &["avro-confluent.url", "value.avro-confluent.url", "avro-confluent.schema-registry.url", "schema_registry"],
        &["avro-confluent"],
    ),
    known(&["key.avro-confluent.url"], &["avro-confluent"]),
    known(&["avro-confluent.subject", "value.avro-confluent.subject"], &["avro-confluent"]),
    known(&["key.avro-confluent.subject"], &["avro-confluent"]),
    known(
        &["avro-confluent.basic-auth.credentials-source", "value.avro-confluent.basic-auth.credentials-source"],
        &["avro-confluent"],
    ),
    known(&["key.avro-confluent.basic-auth.credentials-source"], &["avro-confluent"]),
    known(&["avro-confluent.basic-auth.user-info", "value.avro-confluent.basic-auth.user-info"], &["avro-confluent"]),
    known(&["key.avro-confluent.basic-auth.user-info"], &["avro-confluent"]),
    known(
        &["avro-confluent.bearer-auth.credentials-source", "value.avro-confluent.bearer-auth.credentials-source"],
        &["avro-confluent"],
    ),
    known(&["key.avro-confluent.bearer-auth.credentials-source"], &["avro-confluent"]),
    known(&["avro-confluent.bearer-auth.token", "value.avro-confluent.bearer-auth.token"], &["avro-confluent"]),
    known(&["key.avro-confluent.bearer-auth.token"], &["avro-confluent"]),
    known(&["debezium-json.schema-include", "value.debezium-json.schema-include"], &["debezium-json"]),
    known(&["debezium-json.decimal-handling-mode", "value.debezium-json.decimal-handling-mode"], &["debezium-json"]),
    known(&["pattern", "regex.pattern", "regex"], &["regex"]),
];

struct Given<'a> {
    known: &'static Known,
    /// As the user spelt it.
    key: &'a str,
    value: &'a str,
    is_read: Cell<bool>,
}

/// A definition's options, all of them known, looked up by their first names.
pub struct Options<'a>(Vec<Given<'a>>);

impl<'a> Options<'a> {
    pub fn new(options: &'a BTreeMap<String, String>) -> Result<Self, SpecError> {
        Self::with(options, &[])
    }

    /// A connector's `own` options come before any others of the same names.
    pub fn with(options: &'a BTreeMap<String, String>, own: &'static [Known]) -> Result<Self, SpecError> {
        let (mut all, tables) = (Self(Vec::new()), || own.iter().chain(KNOWN));
        for (key, value) in options {
            let Some(known) = tables().find(|known| known.is(key)) else {
                let names: Vec<_> = tables().flat_map(|known| known.names).copied().collect();
                let firsts: Vec<_> =
                    if own.is_empty() { KNOWN } else { own }.iter().map(|known| known.names[0]).collect();
                let is_near = crate::error::nearest(key, names.iter().copied()).is_some();
                return Err(SpecError::unknown(key, "option", key, if is_near { &names } else { &firsts }));
            };
            if let Some(other) =
                all.0.iter().find(|other| std::ptr::eq(other.known, known) && known.names.contains(&&**key))
            {
                return Err(SpecError::new(key, format!("'{key}' and '{}' are the same option", other.key)));
            }
            all.0.push(Given { known, key, value, is_read: Cell::new(["connector", "primary_key"].contains(&&**key)) });
        }
        Ok(all)
    }

    /// Refuses the options that would have no effect.
    pub fn check_scope(&self, connector: &str, format: &str) -> Result<(), SpecError> {
        let applies = |scopes: &[&str]| scopes.is_empty() || scopes.contains(&connector) || scopes.contains(&format);
        let Some(Given { known, key, .. }) = self.0.iter().find(|given| !applies(given.known.scopes)) else {
            return Ok(());
        };
        let message = format!("option '{key}' does not apply to connector '{connector}' with format '{format}'");
        Err(SpecError::new(key, message).hint(format!("it belongs to '{}'", known.scopes.join("', '"))))
    }

    /// Refuses the options that nothing has asked for, since they would have no effect on `what`.
    pub fn refuse_unread(&self, what: &str) -> Result<(), SpecError> {
        let unread = self.0.iter().find(|given| !given.is_read.get());
        unread.map_or(Ok(()), |Given { key, .. }| {
            Err(SpecError::new(key, format!("option '{key}' does not apply to {what}")))
        })
    }

    fn find(&self, name: &str) -> Option<&Given<'a>> {
        self.0.iter().find(|given| given.known.names[0] == name).inspect(|given| given.is_read.set(true))
    }

    /// The options that `name`, which ends in `*`, stands for, each less that beginning.
    pub fn family(&self, name: &str) -> Vec<(&'a str, &'a str)> {
        let members =
            self.0.iter().filter(|given| given.known.names[0] == name).inspect(|given| given.is_read.set(true));
        members
            .map(|given| (given.key.strip_prefix(name.trim_end_matches('*')).unwrap_or(given.key), given.value))
            .collect()
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        self.find(name).map(|given| given.value)
    }

    pub fn required(&self, name: &str, example: &str) -> Result<&'a str, SpecError> {
        self.text(name).ok_or_else(|| missing(name, example))
    }

    /// An error that points at the option as the user spelt it.
    pub fn error(&self, name: &str, message: impl Into<String>) -> SpecError {
        SpecError::new(self.find(name).map_or(name, |given| given.key), message)
    }

    pub fn parse<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<Option<T>, SpecError> {
        let Some(&Given { key, value, .. }) = self.find(name) else { return Ok(None) };
        let refusal = || SpecError::new(key, format!("option '{key}' must be {expected}, not '{value}'"));
        parse(value).map(Some).ok_or_else(refusal)
    }

    /// What the option's value stands for among `choices`.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, SpecError> {
        self.find(name).map(|given| choose(given.key, name, given.value, choices)).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>, SpecError> {
        self.parse(name, "true or false", crate::format::parse_bool)
    }

    pub fn positive<T: FromStr + PartialOrd + From<u8>>(&self, name: &str) -> Result<Option<T>, SpecError> {
        self.parse(name, "a number above 0", |text| text.parse().ok().filter(|number| *number > T::from(0)))
    }

    pub fn character(&self, name: &str) -> Result<Option<u8>, SpecError> {
        self.parse(name, "one ASCII character that is not a letter or a digit", |value| match value.as_bytes() {
            b"\\t" | b"tab" => Some(b'\t'),
            &[byte] if !byte.is_ascii_alphanumeric() && byte != b'\n' && byte != b'\r' => Some(byte),
            _ => None,
        })
    }

    pub fn duration(&self, name: &str) -> Result<Option<Duration>, SpecError> {
        self.parse(name, "a duration such as '500 ms', '10 s', '1 min' or '1 d'", parse_duration)
    }
}

pub fn missing(name: &str, example: &str) -> SpecError {
    let hint = Some(format!("add {name} = '{example}'"));
    SpecError { subject: None, message: format!("option '{name}' is missing"), hint }
}

pub fn choose<T: Copy>(subject: &str, what: &str, word: &str, choices: &[(&str, T)]) -> Result<T, SpecError> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(word));
    let names = || choices.iter().map(|(name, _)| *name).collect::<Vec<_>>();
    found.map(|(_, meaning)| *meaning).ok_or_else(|| SpecError::unknown(subject, what, word, &names()))
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim().to_ascii_lowercase();
    let (count, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit_us: i64 = match unit.trim() {
        "us" | "µs" | "micro" | "micros" | "microsecond" | "microseconds" => 1,
        // A bare number is milliseconds, as in Flink.
        "" | "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => 1_000,
        "s" | "sec" | "secs" | "second" | "seconds" => 1_000_000,
        "m" | "min" | "mins" | "minute" | "minutes" => 60_000_000,
        "h" | "hour" | "hours" => 3_600_000_000,
        "d" | "day" | "days" => 86_400_000_000,
        _ => return None,
    };
    Some(Duration::from_micros(count.parse::<i64>().ok()?.checked_mul(unit_us)? as u64))
}
