//! `tine serve` on a free loopback port, and a client for it.

use std::io::{Read, Write};
use std::net::TcpStream;

use tine_server::Contact;

use super::{PATIENCE, Process, Sandbox};

pub struct Server {
    pub process: Process,
    /// HTTP's host and port.
    pub address: String,
    pub url: String,
    /// Host and port, or nothing if it is off.
    pub pg: String,
    pub thrift: String,
    pub token: String,
    pub call_token: String,
    /// What it printed before its address.
    pub messages: String,
}

impl Server {
    pub fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        Self::start_with(sandbox, args, &[])
    }

    /// Serves the folder `state`, with these environment variables. A listener that `args` leaves out gets a free port.
    pub fn start_with(sandbox: &Sandbox, args: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut command = sandbox.command(&[&["serve", "--state", "state"], args].concat());
        for listener in ["--http", "--pg", "--thrift"].into_iter().filter(|listener| !args.contains(listener)) {
            command.args([listener, "127.0.0.1:0"]);
        }
        command.envs(variables.iter().copied());
        let (mut process, mut messages) = (Process::start(command), String::new());
        let contact = loop {
            let line = process.stderr.next().unwrap_or_else(|| panic!("the server did not start: {messages}"));
            match Contact::in_folder(&sandbox.path("state")) {
                Some(contact) if line.contains(&contact.url) => break contact,
                _ => messages += &(line + "\n"),
            }
        };
        let given = |variable| variables.iter().find(|(name, _)| *name == variable).map(|(_, value)| value.to_string());
        Self {
            process,
            address: contact.url.split_once("://").unwrap().1.into(),
            url: contact.url,
            pg: contact.pg.unwrap_or_default(),
            thrift: contact.thrift.unwrap_or_default(),
            token: contact.token.or(given("TINE_TOKEN")).unwrap(),
            call_token: contact.call_token.or(given("TINE_CALL_TOKEN")).unwrap(),
            messages,
        }
    }

    /// Like [`send`](Self::send), with the admin token.
    pub fn admin(&self, request: &str, headers: &[&str], body: &str) -> (u16, String) {
        self.send(request, &[headers, &[&format!("Authorization: Bearer {}", self.token)]].concat(), body)
    }

    /// The JSON answer to a request with the admin token, which must succeed.
    #[track_caller]
    pub fn json(&self, request: &str, body: &str) -> serde_json::Value {
        let (status, body) = self.admin(request, &[], body);
        assert_eq!(status, 200, "{request}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    /// Gives the status and the body. `request` is a method and a path. HTTP/1.0 keeps the body from coming in chunks.
    pub fn send(&self, request: &str, headers: &[&str], body: &str) -> (u16, String) {
        let mut head = format!("{request} HTTP/1.0\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            head += &format!("Host: {}\r\n", self.address);
        }
        head.extend(headers.iter().flat_map(|header| [header, "\r\n"]));
        response(connect(&self.address, format!("{head}\r\n{body}")))
    }

    /// The body of a GET that must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.send(&format!("GET {path}"), &[], "");
        assert_eq!(status, 200, "{body}");
        body
    }
}

/// A connection on which `bytes` have been sent.
pub fn connect(address: &str, bytes: impl AsRef<[u8]>) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes.as_ref()).unwrap();
    stream
}

/// The status and the body of a connection's last response.
pub fn response(mut stream: TcpStream) -> (u16, String) {
    let mut response = Vec::new();
    stream.read_to_end(&mut response).unwrap();
    let response = String::from_utf8_lossy(&response);
    let (head, body) = response.split_once("\r\n\r\n").expect("a response");
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}
