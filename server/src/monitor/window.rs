//! Storm's `window`: the time that counts cover.

use serde_json::{Value, json};

use crate::http::Failure;

const ALL_TIME: &str = ":all-time";

#[derive(Clone, Copy)]
pub(super) enum Window {
    Seconds(u32),
    AllTime,
}

impl Window {
    /// Those that Storm's pages list.
    pub const USUAL: [Self; 4] = [Self::Seconds(600), Self::Seconds(10_800), Self::Seconds(86_400), Self::AllTime];

    pub fn parse(text: Option<&str>) -> Result<Self, Failure> {
        match text.map(|text| (text, text.parse())) {
            None | Some((ALL_TIME, _)) => Ok(Self::AllTime),
            Some((_, Ok(seconds @ 1..))) => Ok(Self::Seconds(seconds)),
            Some((text, _)) => {
                Err(Failure::bad_request(format!("window is a number of seconds from 1, or {ALL_TIME}, not {text:?}")))
            }
        }
    }

    pub fn ms(self) -> i64 {
        match self {
            Self::Seconds(seconds) => i64::from(seconds) * 1000,
            Self::AllTime => i64::MAX,
        }
    }

    /// Its `window`, and the same in words under the name `pretty`.
    pub fn fields(self, pretty: &str) -> Value {
        match self {
            Self::Seconds(seconds) => json!({ "window": seconds.to_string(), pretty: in_words(seconds.into()) }),
            Self::AllTime => json!({ "window": ALL_TIME, pretty: "All time" }),
        }
    }
}

/// Such as `3h 0m 5s`.
pub(super) fn in_words(seconds: u64) -> String {
    let larger = [(seconds / 86_400, 'd'), (seconds / 3600 % 24, 'h'), (seconds / 60 % 60, 'm')];
    let parts = larger.into_iter().skip_while(|(amount, _)| *amount == 0).chain([(seconds % 60, 's')]);
    parts.map(|(amount, unit)| format!("{amount}{unit}")).collect::<Vec<_>>().join(" ")
}
