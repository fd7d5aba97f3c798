use std::fmt::Write;
use std::sync::LazyLock;

use bytes::BytesMut;
use memchr::memmem::{Finder, find};

use crate::{Result, Work, expect, value_of};

/// The body, once all of it has come.
fn body(answer: &[u8]) -> Result<Option<&[u8]>> {
    const LENGTH: &[u8] = b"content-length: ";
    static FINDERS: LazyLock<[Finder; 2]> = LazyLock::new(|| [Finder::new(b"\r\n\r\n"), Finder::new(LENGTH)]);
    let Some(end) = FINDERS[0].find(answer) else { return Ok(None) };
    expect(answer.starts_with(b"HTTP/1.1 200"), answer)?;
    let digits = &answer[FINDERS[1].find(answer).ok_or("an answer has no length")? + LENGTH.len()..];
    let length =
        digits.iter().take_while(|byte| byte.is_ascii_digit()).fold(0, |n, digit| n * 10 + usize::from(digit - b'0'));
    Ok(answer[end + 4..].get(..length))
}

pub struct Get;

impl Work for Get {
    fn request(&self, key: u32, out: &mut BytesMut) -> Result<()> {
        Ok(write!(out, "GET /drpc/get/{key} HTTP/1.1\r\nHost: localhost\r\n\r\n")?)
    }

    fn is_answered(&self, key: u32, answer: &[u8]) -> Result<bool> {
        body(answer)?.map_or(Ok(false), |body| expect(body == format!("[[{}]]", value_of(key)).as_bytes(), answer))
    }
}

pub struct Ingest {
    pub rows: u32,
    pub token: String,
}

impl Work for Ingest {
    fn request(&self, key: u32, out: &mut BytesMut) -> Result<()> {
        let mut lines = String::new();
        (key..key + self.rows).try_for_each(|page| writeln!(lines, r#"{{"page":{page},"bytes":512}}"#))?;
        write!(out, "POST /ingest/hits HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n", self.token)?;
        Ok(write!(out, "Content-Type: application/x-ndjson\r\nContent-Length: {}\r\n\r\n{lines}", lines.len())?)
    }

    fn is_answered(&self, _: u32, answer: &[u8]) -> Result<bool> {
        let count = format!(r#""rows":{}"#, self.rows);
        body(answer)?.map_or(Ok(false), |body| expect(find(body, count.as_bytes()).is_some(), answer))
    }
}
