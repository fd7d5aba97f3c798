//! Storm's Thrift service, byte by byte. `tests/services` tries it with a real client.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::functions_with;
use crate::harness::connect;

fn sized(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u32).to_be_bytes(), bytes.as_ref()].concat()
}

/// `kind` is 1 for a call, and 2 for a reply.
fn message(kind: u8, fields: &[(u8, &str)]) -> Vec<u8> {
    let fields = fields.iter().flat_map(|(id, text)| [vec![11, 0, *id], sized(text)].concat()).collect();
    [vec![0x80, 1, 0, kind], sized("execute"), vec![0, 0, 0, 7], fields, vec![0]].concat()
}

fn reply(stream: &mut TcpStream) -> Vec<u8> {
    let mut length = [0; 4];
    stream.read_exact(&mut length).unwrap();
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame).unwrap();
    frame
}

#[test]
fn bad_frames_are_refused_and_good_ones_answered() {
    let (_sandbox, server) = functions_with(&[("TINE_READ_TIMEOUT_MS", "1000")]);
    let call = sized(message(1, &[(2, "새 x"), (9, "ignored"), (1, "echo")]));
    let mut good = connect(&server.thrift, "");
    for (bytes, word) in [
        (b"POST / HTTP/1.1\r\n\r\n".to_vec(), "over 1048576 bytes"),
        (sized([0x80, 1, 0, 1, 0x7f, 0xff, 0xff, 0xff]), "malformed"),
        (sized(""), "malformed"),
        (call[..9].to_vec(), "in time"),
    ] {
        let refusal = reply(&mut connect(&server.thrift, bytes));
        assert!(refusal[3] == 3 && String::from_utf8_lossy(&refusal).contains(word), "{word}: {refusal:?}");
        good.write_all(&call).unwrap();
        assert_eq!(reply(&mut good), message(2, &[(0, r#"[["새 x"]]"#)]));
    }
}
