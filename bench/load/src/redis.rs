use std::fmt::Write;

use bytes::BytesMut;

use crate::{Result, Work, expect, value_of};

pub struct Get;

impl Work for Get {
    fn request(&self, key: u32, out: &mut BytesMut) -> Result<()> {
        let key = key.to_string();
        Ok(write!(out, "*2\r\n$3\r\nGET\r\n${}\r\n{key}\r\n", key.len())?)
    }

    fn is_answered(&self, key: u32, answer: &[u8]) -> Result<bool> {
        let value = value_of(key);
        let whole = format!("${}\r\n{value}\r\n", value.len());
        expect(whole.as_bytes().starts_with(answer), answer).map(|_| answer.len() == whole.len())
    }
}
