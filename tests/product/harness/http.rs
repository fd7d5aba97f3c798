//! `tine serve` on a free loopback port, and a client for it.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{PATIENCE, Process, Sandbox};

pub struct Server {
    pub process: Process,
    pub address: String,
    /// What it printed before its address.
    pub messages: String,
}

impl Server {
    pub fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        let args = [&["serve", "--state", "state", "--http", "127.0.0.1:0"], args].concat();
        let (mut process, mut messages) = (Process::start(sandbox.command(&args)), String::new());
        while let Some(line) = process.stderr.next() {
            if let Some(address) = line.split_once("http://").and_then(|(_, url)| url.strip_suffix("/drpc")) {
                return Self { process, address: address.into(), messages };
            }
            messages += &line;
        }
        panic!("the server did not start: {messages}");
    }

    /// Gives the status and the body. `request` is a method and a path.
    pub fn send(&self, request: &str, headers: &[&str], body: &str) -> (u16, String) {
        let mut head = format!("{request} HTTP/1.1\r\nConnection: close\r\nContent-Length: {}\r\n", body.len());
        if !headers.iter().any(|header| header.starts_with("Host:")) {
            head += &format!("Host: {}\r\n", self.address);
        }
        head.extend(headers.iter().flat_map(|header| [header, "\r\n"]));
        let (mut stream, mut response) = (TcpStream::connect(&self.address).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("{head}\r\n{body}").as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// The body of a GET that must succeed.
    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.send(&format!("GET {path}"), &[], "");
        assert_eq!(status, 200, "{body}");
        body
    }
}
