//! An input's bytes, decompressed and transcoded. Offsets and fingerprints refer to these, which
//! is why compressing a file does not change what it is.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::format::Charset;

const GZIP: &[u8] = b"\x1f\x8b\x08";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const UTF_16: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];
const MAGIC: [&[u8]; 4] = [GZIP, ZSTD, UTF_16[0], UTF_16[1]];

/// What a pipe holds by default.
const PIPE_BYTES: usize = 64 << 10;

type Stream = Box<dyn Read + Send>;

pub enum Content {
    /// A file whose bytes are its content, so any part of it can be read at any time.
    Plain {
        file: Arc<File>,
        offset: u64,
        size: u64,
    },
    Stream {
        stream: Stream,
        is_live: bool,
    },
}

impl Content {
    pub fn file(file: File, size: u64, charset: Charset) -> io::Result<Self> {
        let mut start = Vec::new();
        read_at(&file, 0, ZSTD.len(), &mut start)?;
        if !Self::is_plain(&start, charset) {
            return Self::stream(file, charset);
        }
        Ok(Self::Plain { file: Arc::new(file), offset: 0, size })
    }

    /// Whether an input that has these first four bytes is its own content.
    pub fn is_plain(start: &[u8], charset: Charset) -> bool {
        charset.encoding.is_none() && !charset.lines_end_in_cr && !MAGIC.iter().any(|magic| start.starts_with(magic))
    }

    pub fn stream(raw: impl Read + Send + 'static, charset: Charset) -> io::Result<Self> {
        Ok(Self::Stream { stream: unpack(Box::new(raw), charset)?, is_live: false })
    }

    /// A stream whose reads return what has arrived, without waiting for more.
    pub fn live(raw: Stream, charset: Charset) -> io::Result<Self> {
        Ok(Self::Stream { stream: unpack(raw, charset)?, is_live: true })
    }

    /// Appends up to `count` bytes, and says whether the content ended. What precedes an error is appended too.
    pub fn append(&mut self, count: usize, bytes: &mut Vec<u8>) -> io::Result<bool> {
        match self {
            Self::Plain { file, offset, size } => {
                // Reserving for a whole chunk would be wasteful for each of many small files.
                let count =
                    if *offset <= *size && *size > 0 { count.min((*size - *offset) as usize + 1) } else { count };
                let length = read_at(file, *offset, count, bytes)?;
                *offset += length as u64;
                Ok(length < count)
            }
            Self::Stream { stream, is_live: false } => Ok(stream.take(count as u64).read_to_end(bytes)? < count),
            Self::Stream { stream, is_live: true } => {
                let start = bytes.len();
                bytes.resize(start + count.min(PIPE_BYTES), 0);
                let length = retry(|| stream.read(&mut bytes[start..]));
                bytes.truncate(start + length.as_ref().unwrap_or(&0));
                Ok(length? == 0)
            }
        }
    }

    /// The next `count` bytes, or as many as there are. A compressed stream that is cut short just ends.
    pub fn take(&mut self, count: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < count && !or_if_cut_short(self.append(count - bytes.len(), &mut bytes), true)? {}
        Ok(bytes)
    }

    pub fn skip(&mut self, count: u64) -> io::Result<()> {
        match self {
            Self::Plain { offset, .. } => *offset += count,
            Self::Stream { stream, .. } => {
                or_if_cut_short(io::copy(&mut stream.take(count), &mut io::sink()), 0)?;
            }
        }
        Ok(())
    }
}

fn or_if_cut_short<T>(outcome: io::Result<T>, value: T) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == ErrorKind::UnexpectedEof { Ok(value) } else { Err(error) })
}

fn retry(mut read: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match read() {
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

/// Appends `count` bytes from `offset`, or fewer at the end of the file. Unlike `FileExt::read_at`, it
/// needs no zeroed buffer.
pub fn read_at(file: &File, offset: u64, count: usize, bytes: &mut Vec<u8>) -> io::Result<usize> {
    bytes.reserve(count);
    let mut done = 0;
    while done < count {
        let spare = &mut bytes.spare_capacity_mut()[..count - done];
        let length = retry(|| {
            let at = (offset + done as u64) as libc::off_t;
            // SAFETY: the descriptor is open, and `spare` is writable for its whole length.
            let length = unsafe { libc::pread(file.as_raw_fd(), spare.as_mut_ptr().cast(), spare.len(), at) };
            usize::try_from(length).map_err(|_| io::Error::last_os_error())
        })?;
        if length == 0 {
            break;
        }
        // SAFETY: `pread` has just initialised this many bytes of the spare capacity.
        unsafe { bytes.set_len(bytes.len() + length) };
        done += length;
    }
    Ok(done)
}

fn unpack(raw: Stream, charset: Charset) -> io::Result<Stream> {
    let (start, mut stream) = match peek(raw)? {
        (start, raw) if start == GZIP => peek(Box::new(MultiGzDecoder::new(raw)))?,
        (start, raw) if start == ZSTD => peek(Box::new(zstd::Decoder::new(raw)?))?,
        plain => plain,
    };
    // UTF-8 does not go through the decoder, which would replace bad bytes where they should be rejected.
    if charset.encoding.is_some() || UTF_16.contains(&&start[..]) {
        stream = Box::new(DecodeReaderBytesBuilder::new().encoding(charset.encoding).bom_override(true).build(stream));
    }
    Ok(if charset.lines_end_in_cr { Box::new(CrAsLf(stream)) } else { stream })
}

/// Reads only as long as the bytes could be a magic number, so that a slow pipe's first line is not kept waiting.
fn peek(mut stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    while MAGIC.iter().any(|magic| magic.len() > start.len() && magic.starts_with(&start))
        && stream.by_ref().take(1).read_to_end(&mut start)? > 0
    {}
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

struct CrAsLf(Stream);

impl Read for CrAsLf {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(bytes)?;
        bytes[..length].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(length)
    }
}
