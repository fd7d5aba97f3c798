//! A private authority, and a certificate from it for a server on loopback.

use std::process::Command;

use crate::harness::{Process, Sandbox};

/// Makes `ca.pem`, `server.pem` and `server.key`.
pub fn make(folder: &Sandbox) {
    let signed = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                  -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
    for (name, more) in [("ca", ""), ("server", signed)] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem \
             -subj /CN={name} {more}"
        );
        let mut command = Command::new("openssl");
        command.current_dir(folder.path("")).args(request.split_whitespace());
        Process::start(command).finish().succeeds();
    }
}
