//! Storm's `DistributedRPC` service: `execute(function, args)`, in frames of Thrift's binary protocol.

use std::time::Instant;

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TMessageIdentifier, TMessageType,
    TOutputProtocol, TType,
};
use thrift::{ApplicationError, ApplicationErrorKind, TConfiguration};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::call::call;
use crate::http::Failure;
use crate::net::{self, Admission, Arrivals, Watched};
use crate::{Backend, Protocol};

const METHOD: &str = "execute";

type Stream = BufReader<Watched<TcpStream>>;

pub(crate) async fn serve(arrivals: Arrivals, backend: Backend) {
    let converse = |stream, admission| converse(stream, admission, backend.clone());
    net::accept(arrivals, backend.front(), Protocol::Thrift, converse).await
}

async fn converse(stream: TcpStream, admission: Admission, backend: Backend) {
    let front = backend.front();
    let (mut stream, limits) = (BufReader::new(Watched::new(stream, front)), &front.settings.limits);
    let shutdown = front.shutdown.child_token();
    let refusal = loop {
        if admission == Admission::Refused {
            break Failure::busy(format!("{} connections are open", limits.connections_max)).message;
        }
        let next = shutdown.run_until_cancelled(timeout(limits.idle_timeout_ms.duration(), stream.fill_buf())).await;
        let Some(Ok(Ok([_, ..]))) = next else { return };
        let frame = timeout(limits.read_timeout_ms.duration(), read_frame(&mut stream, limits.call_bytes_max)).await;
        let request = match frame {
            Ok(Ok(frame)) => Request::read(&frame).map_err(|error| format!("the frame is malformed: {error}")),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("the frame did not arrive in time".into()),
        };
        match request {
            Ok(request) if stream.write_all(&request.answer(&backend).await).await.is_ok() => {}
            Ok(_) => return,
            Err(refusal) => break refusal,
        }
    };
    front.counters.record(Protocol::Thrift, Instant::now(), false);
    net::close(stream, &exception(METHOD, 0, ApplicationErrorKind::ProtocolError, refusal)).await
}

async fn read_frame(stream: &mut Stream, bytes_max: usize) -> std::io::Result<Vec<u8>> {
    let length = stream.read_u32().await? as usize;
    if length > bytes_max {
        let why = format!("the frame is over {bytes_max} bytes, or the client's transport is not framed");
        return Err(std::io::Error::other(why));
    }
    let mut frame = vec![0; length];
    stream.read_exact(&mut frame).await.map(|_| frame)
}

struct Request {
    message: TMessageIdentifier,
    function: String,
    args: String,
}

impl Request {
    fn read(frame: &[u8]) -> thrift::Result<Self> {
        // A string's stated length is allocated before it is read.
        let config = TConfiguration::builder().max_string_size(Some(frame.len())).build()?;
        let mut input = TBinaryInputProtocol::with_config(frame, false, config);
        let mut request = Self { message: input.read_message_begin()?, function: String::new(), args: String::new() };
        loop {
            let field = input.read_field_begin()?;
            match (field.field_type, field.id) {
                (TType::Stop, _) => return Ok(request),
                (TType::String, Some(1)) => request.function = input.read_string()?,
                (TType::String, Some(2)) => request.args = input.read_string()?,
                (other, _) => input.skip(other)?,
            }
        }
    }

    async fn answer(&self, backend: &Backend) -> Vec<u8> {
        let TMessageIdentifier { name, sequence_number, .. } = &self.message;
        if name != METHOD {
            let why = format!("unknown method \"{name}\"; there is only {METHOD}");
            return exception(name, *sequence_number, ApplicationErrorKind::UnknownMethod, why);
        }
        let began = Instant::now();
        let result = match backend {
            Backend::Engine(service) => call(service, &self.function, None, &self.args, Vec::new()).await,
            Backend::Cluster(gateway) => gateway.call_with_text(&self.function, &self.args).await,
        };
        backend.front().counters.record(Protocol::Thrift, began, result.is_ok());
        frame(TMessageIdentifier::new(name, TMessageType::Reply, *sequence_number), |output| {
            let field = |kind, id: i16| TFieldIdentifier::new::<_, String, _>(None, kind, id);
            match &result {
                Ok(rows) => {
                    output.write_field_begin(&field(TType::String, 0))?;
                    output.write_string(rows)?;
                }
                // A DRPCExecutionException.
                Err(failure) => {
                    output.write_field_begin(&field(TType::Struct, 1))?;
                    output.write_field_begin(&field(TType::String, 1))?;
                    output.write_string(&failure.message)?;
                    output.write_field_begin(&field(TType::I32, 2))?;
                    output.write_i32(failure.kind() as i32)?;
                    output.write_field_stop()?;
                }
            }
            output.write_field_stop()
        })
    }
}

fn exception(method: &str, sequence_number: i32, kind: ApplicationErrorKind, why: String) -> Vec<u8> {
    frame(TMessageIdentifier::new(method, TMessageType::Exception, sequence_number), |output| {
        thrift::Error::write_application_error_to_out_protocol(&ApplicationError::new(kind, why), output)
    })
}

fn frame(message: TMessageIdentifier, body: impl FnOnce(&mut dyn TOutputProtocol) -> thrift::Result<()>) -> Vec<u8> {
    let mut frame = vec![0; 4];
    let mut output = TBinaryOutputProtocol::new(&mut frame, true);
    output.write_message_begin(&message).and_then(|()| body(&mut output)).expect("memory takes every write");
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_be_bytes());
    frame
}
