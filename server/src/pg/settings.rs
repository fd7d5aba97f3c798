//! A connection's own settings. One that Tine cannot honour is refused, and any not listed here is the topology's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::problem::{Problem, Result};

/// Clients choose their catalog queries by this.
pub(super) const VERSION: &str = concat!("15.0 (Tine ", env!("CARGO_PKG_VERSION"), ")");
pub(super) const ISOLATION: &str = "transaction_isolation";
pub(super) const READ_ONLY: &str = "transaction_read_only";
pub(super) const LEVELS: [&str; 4] = ["read committed", "read uncommitted", "repeatable read", "serializable"];
const TIMEOUT: &str = "statement_timeout";

#[derive(Clone, Copy)]
enum Accepts {
    Anything,
    /// Only its default, in the spellings that pass this test. It is given the value in lower case.
    Default(fn(&str) -> bool),
    Switch,
    Level,
    Time,
}

const FIXED: Accepts = Accepts::Default(|_| false);

/// The name, the default, what else it can be, and whether clients are told when it changes.
const KNOWN: [(&str, &str, Accepts, bool); 25] = [
    ("application_name", "", Accepts::Anything, true),
    ("bytea_output", "hex", FIXED, false),
    ("client_encoding", "UTF8", Accepts::Default(is_utf8), true),
    ("client_min_messages", "notice", Accepts::Anything, false),
    ("DateStyle", "ISO, MDY", Accepts::Default(|style| style.starts_with("iso")), true),
    ("default_transaction_isolation", LEVELS[0], Accepts::Level, false),
    ("default_transaction_read_only", "off", Accepts::Switch, true),
    ("extra_float_digits", "1", Accepts::Anything, false),
    ("idle_in_transaction_session_timeout", "0", FIXED, false),
    ("in_hot_standby", "off", FIXED, true),
    ("integer_datetimes", "on", FIXED, true),
    ("IntervalStyle", "postgres", FIXED, true),
    ("is_superuser", "on", FIXED, true),
    // Nothing waits for a lock.
    ("lock_timeout", "0", Accepts::Time, false),
    ("search_path", "public", Accepts::Default(|path| path.contains("public")), false),
    ("server_encoding", "UTF8", FIXED, true),
    ("server_version", VERSION, FIXED, true),
    ("server_version_num", "150000", FIXED, false),
    ("session_authorization", "", FIXED, true),
    ("standard_conforming_strings", "on", FIXED, true),
    (TIMEOUT, "0", Accepts::Time, false),
    // Every commit is durable.
    ("synchronous_commit", "on", Accepts::Default(|_| true), false),
    ("TimeZone", "UTC", Accepts::Default(|zone| ["etc/utc", "gmt", "z", "0", "+00", "+00:00"].contains(&zone)), true),
    (ISOLATION, "", Accepts::Level, false),
    (READ_ONLY, "", Accepts::Switch, false),
];

/// SQL_ASCII means that no conversion is wanted.
pub(super) fn is_utf8(encoding: &str) -> bool {
    ["utf8", "unicode", "sqlascii"].contains(&encoding.to_lowercase().replace(['-', '_', '\''], "").as_str())
}

/// The setting's own spelling.
pub(super) fn known(name: &str) -> Option<&'static str> {
    KNOWN.iter().map(|(known, ..)| *known).find(|known| known.eq_ignore_ascii_case(name))
}

fn time(value: &str) -> Option<Duration> {
    let (number, unit) = value.split_at(value.find(char::is_alphabetic).unwrap_or(value.len()));
    let units = [("", 1e-3), ("us", 1e-6), ("ms", 1e-3), ("s", 1.0), ("min", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let seconds = number.trim().parse::<f64>().ok()? * units.iter().find(|(known, _)| *known == unit)?.1;
    Duration::try_from_secs_f64(seconds).ok().filter(|time| time.as_millis() <= i32::MAX as u128)
}

#[derive(Clone, PartialEq)]
pub(super) struct Values(BTreeMap<&'static str, String>);

impl Values {
    /// A transaction's modes are empty until it chooses its own.
    pub fn get(&self, name: &str) -> &str {
        let value = |name| self.0.get(name).map_or("", String::as_str);
        match (name, value(name)) {
            (ISOLATION, "") => value("default_transaction_isolation"),
            (READ_ONLY, "") => value("default_transaction_read_only"),
            (_, value) => value,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.keys().map(|name| (*name, self.get(name)))
    }
}

pub(super) struct Settings {
    pub now: Arc<Values>,
    /// What RESET goes back to.
    initial: Arc<Values>,
    /// What ROLLBACK and COMMIT would leave, once a transaction has set anything.
    outcomes: Option<[Arc<Values>; 2]>,
    /// What the client has been told.
    reported: Option<Arc<Values>>,
    pub timeout: Option<Duration>,
}

impl Settings {
    pub fn new(user: &str, startup: &BTreeMap<String, String>) -> Result<Self> {
        let mut values = Values(KNOWN.iter().map(|(name, default, ..)| (*name, default.to_string())).collect());
        values.0.insert("session_authorization", user.into());
        let options = startup.get("options").into_iter().flat_map(|options| options.split(' '));
        let options =
            options.filter_map(|option| option.trim_start_matches("-c").trim_start_matches('-').split_once('='));
        for (name, value) in options.chain(startup.iter().map(|(name, value)| (name.as_str(), value.as_str()))) {
            // JDBC always sends its machine's zone. It is told that the session's is UTC.
            if let Some(name) =
                known(&name.replace('-', "_")).filter(|name| ![ISOLATION, READ_ONLY, "TimeZone"].contains(name))
            {
                values.0.insert(name, checked(name, value)?);
            }
        }
        let now = Arc::new(values);
        let mut settings = Self { initial: now.clone(), now, outcomes: None, reported: None, timeout: None };
        settings.refresh();
        Ok(settings)
    }

    /// Without a value, it goes back to what it was at the start. A local value ends with the transaction.
    pub fn set(&mut self, name: &'static str, value: Option<&str>, is_local: bool) -> Result<()> {
        let value = value.map_or_else(|| Ok(self.initial.0[name].clone()), |value| checked(name, value))?;
        let [_, committed] = self.outcomes.get_or_insert_with(|| [self.now.clone(), self.now.clone()]);
        if !is_local && name != ISOLATION && name != READ_ONLY {
            Arc::make_mut(committed).0.insert(name, value.clone());
        }
        Arc::make_mut(&mut self.now).0.insert(name, value);
        self.refresh();
        Ok(())
    }

    pub fn reset_all(&mut self) -> Result<()> {
        let mut names = KNOWN.iter().map(|(name, ..)| *name).filter(|name| ![ISOLATION, READ_ONLY].contains(name));
        names.try_for_each(|name| self.set(name, None, false))
    }

    pub fn end_transaction(&mut self, is_committed: bool) {
        if let Some([rolled_back, committed]) = self.outcomes.take() {
            self.now = if is_committed { committed } else { rolled_back };
            self.refresh();
        }
    }

    fn refresh(&mut self) {
        self.timeout = time(self.now.get(TIMEOUT)).filter(|timeout| !timeout.is_zero());
    }

    /// The settings that the client must be told of now.
    pub fn news(&mut self) -> Vec<(String, String)> {
        if self.reported.as_ref().is_some_and(|reported| Arc::ptr_eq(reported, &self.now)) {
            return Vec::new();
        }
        let before = self.reported.replace(self.now.clone());
        let is_new = |name| before.as_ref().is_none_or(|before| before.get(name) != self.now.get(name));
        let changed = KNOWN.iter().filter(|(name, .., is_reported)| *is_reported && is_new(name));
        changed.map(|(name, ..)| (name.to_string(), self.now.get(name).into())).collect()
    }
}

fn checked(name: &str, value: &str) -> Result<String> {
    let (_, default, accepts, _) = KNOWN.into_iter().find(|(known, ..)| *known == name).unwrap_or(KNOWN[0]);
    let lower = value.to_lowercase();
    Ok(match accepts {
        Accepts::Anything if value.len() <= 1000 && !value.contains('\0') => value.into(),
        Accepts::Default(passes) if value.eq_ignore_ascii_case(default) || passes(&lower) => default.into(),
        Accepts::Default(_) => {
            let problem = Problem::unsupported(format!("{name} = {value}"));
            return Err(problem.hint(format!("in Tine, {name} is always '{default}'")));
        }
        Accepts::Switch if ["on", "true", "yes", "1"].contains(&&*lower) => "on".into(),
        Accepts::Switch if ["off", "false", "no", "0"].contains(&&*lower) => "off".into(),
        Accepts::Level if LEVELS.contains(&&*lower) => lower,
        Accepts::Time if time(&lower).is_some() => lower,
        _ => return Err(Problem::new("22023", format!("invalid value for parameter \"{name}\": \"{value}\""))),
    })
}
