use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::BytesMut;
use memchr::memmem::find;
use postgres_protocol::IsNull;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::backend::Message;
use postgres_protocol::message::frontend;

use crate::{Result, Work, expect, value_of};

const READY: &[u8] = b"Z\0\0\0\x05I";

/// A statement whose first parameter is the key. A write's second is a new value.
pub struct Prepared {
    pub sql: String,
    pub writes: bool,
    pub password: String,
}

impl Work for Prepared {
    fn greet(&self, stream: &mut TcpStream) -> Result<()> {
        let (mut out, mut received, mut is_prepared) = (BytesMut::new(), BytesMut::new(), false);
        let mut scram = ScramSha256::new(self.password.as_bytes(), ChannelBinding::unsupported());
        frontend::startup_message([("user", "tine"), ("database", "serving")], &mut out)?;
        loop {
            stream.write_all(&out.split())?;
            match Message::parse(&mut received)? {
                None => {
                    let mut buffer = [0; 1024];
                    let read = Some(stream.read(&mut buffer)?).filter(|read| *read > 0).ok_or("the server hung up")?;
                    received.extend_from_slice(&buffer[..read]);
                }
                Some(Message::AuthenticationSasl(_)) => {
                    frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut out)?
                }
                Some(Message::AuthenticationSaslContinue(body)) => {
                    scram.update(body.data())?;
                    frontend::sasl_response(scram.message(), &mut out)?;
                }
                Some(Message::ReadyForQuery(_)) if is_prepared => return Ok(()),
                Some(Message::ReadyForQuery(_)) => {
                    frontend::parse("s", &self.sql, [], &mut out)?;
                    frontend::sync(&mut out);
                    is_prepared = true;
                }
                Some(Message::ErrorResponse(_)) => {
                    return Err(format!("the server refused the login, or {}", self.sql).into());
                }
                Some(_) => {}
            }
        }
    }

    fn request(&self, key: u32, out: &mut BytesMut) -> Result<()> {
        let text = |key: u32, out: &mut BytesMut| {
            out.extend_from_slice(key.to_string().as_bytes());
            Ok(IsNull::No)
        };
        let arguments = [key].into_iter().chain(self.writes.then(|| fastrand::u32(..1 << 30)));
        frontend::bind("", "s", [], arguments, text, [], out).map_err(|_| "cannot encode a Bind")?;
        frontend::execute("", 0, out)?;
        frontend::sync(out);
        Ok(())
    }

    fn is_answered(&self, key: u32, answer: &[u8]) -> Result<bool> {
        let wanted = if self.writes { "INSERT 0 1\0".into() } else { format!("{}C", value_of(key)) };
        if answer.ends_with(READY) { expect(find(answer, wanted.as_bytes()).is_some(), answer) } else { Ok(false) }
    }
}
