//! The admin token, which can do everything, and the call token, which can only call DRPC functions.

use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use subtle::ConstantTimeEq;

use crate::{Error, Settings, private};

pub(crate) struct Tokens {
    admin: String,
    call: String,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Admin,
    Caller,
}

impl Tokens {
    pub fn load(settings: &Settings) -> Result<Self, Error> {
        let token = |given: &Option<String>, variable: &str, file: &str| match given {
            Some(token) if is_sendable(token) => Ok(token.clone()),
            Some(_) => Err(Error::Setting(format!("{variable} must be printable ASCII, with no space at either end"))),
            None => {
                let path = settings.state.join(file);
                kept(&path).map_err(Error::about(&path))
            }
        };
        let admin = token(&settings.token, "TINE_TOKEN", "token")?;
        let call = token(&settings.call_token, "TINE_CALL_TOKEN", "call-token")?;
        match admin == call {
            true => Err(Error::Setting("the call token must differ from the admin token".into())),
            false => Ok(Self { admin, call }),
        }
    }

    pub fn admin(&self) -> &str {
        &self.admin
    }

    pub fn call(&self) -> &str {
        &self.call
    }

    pub fn role(&self, given: &str) -> Option<Role> {
        let is = |token: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
        is(&self.admin).then_some(Role::Admin).or(is(&self.call).then_some(Role::Caller))
    }
}

fn is_sendable(token: &str) -> bool {
    !token.is_empty() && token.trim() == token && token.bytes().all(|byte| (b' '..=b'~').contains(&byte))
}

/// The token in a file, which is generated the first time.
fn kept(path: &Path) -> io::Result<String> {
    match std::fs::read_to_string(path) {
        Ok(text) if is_sendable(text.trim()) => {
            // A copy of the folder may have lost its permissions.
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o600))?;
            return Ok(text.trim().into());
        }
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(|error| io::Error::other(error.to_string()))?;
    let token = hex::encode(random);
    private::replace(path, format!("{token}\n").as_bytes())?.sync_all()?;
    Ok(token)
}
