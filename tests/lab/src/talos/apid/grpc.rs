//! gRPC framing. It is done here rather than by generated servers because apid, too, routes messages as bytes.

use std::convert::Infallible;
use std::future::ready;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use prost::Message;
use tonic::body::Body;
use tonic::{Code, Status};

use super::{Answer, wire};
use crate::Effect;
use crate::net::http::HangUp;

const MAX_MESSAGE: usize = 32 << 20;
/// A compression flag and a length.
const PREFIX: usize = 5;

pub enum Reply {
    /// Goes out inside the envelope that Talos's unary replies have.
    Item(Vec<u8>),
    Messages(BoxStream<'static, Vec<u8>>),
    /// A stream that ends only because its node has gone, and so with an error.
    Watch(BoxStream<'static, Vec<u8>>),
    /// A stream that may end with an error of its own.
    Fallible(BoxStream<'static, Result<Vec<u8>, Status>>),
    /// Each message ends halfway through its frame.
    Cut(BoxStream<'static, Vec<u8>>),
}

impl Reply {
    pub fn item(item: impl Message) -> Self {
        Self::Item(item.encode_to_vec())
    }

    pub fn messages(messages: impl IntoIterator<Item = impl Message>) -> Self {
        Self::Messages(stream::iter(Vec::from_iter(messages.into_iter().map(|m| m.encode_to_vec()))).boxed())
    }

    /// A byte stream, in several messages so that a client must join them.
    pub fn data(bytes: &[u8]) -> Self {
        Self::messages(bytes.chunks(1024).map(|chunk| wire::Data { bytes: chunk.into() }))
    }

    /// The reply as a fault leaves it. The padding is a field that no client knows, so only its size can be held against it.
    pub fn garbled(self, effect: Option<Effect>) -> Self {
        let padded = |mut message: Vec<u8>| {
            prost::encoding::bytes::encode(9999, &vec![0; MAX_MESSAGE], &mut message);
            message
        };
        match effect {
            Some(Effect::Truncate) => Self::Cut(self.into_stream().take(1).boxed()),
            Some(Effect::Oversize) => Self::Messages(self.into_stream().map(padded).boxed()),
            _ => self,
        }
    }

    fn into_stream(self) -> BoxStream<'static, Vec<u8>> {
        match self {
            Self::Item(item) => stream::iter([wire::Envelope { messages: vec![item] }.encode_to_vec()]).boxed(),
            Self::Messages(messages) | Self::Watch(messages) | Self::Cut(messages) => messages,
            Self::Fallible(messages) => messages.filter_map(|message| ready(message.ok())).boxed(),
        }
    }
}

/// All the messages of a request, of which only a client's stream has more than one.
pub async fn read_messages(body: Incoming) -> Result<Vec<Bytes>, HangUp> {
    let mut framed = Limited::new(body, MAX_MESSAGE).collect().await.map_err(|_| HangUp)?.to_bytes();
    let mut messages = Vec::new();
    while let Some(&[_, length @ ..]) = framed.first_chunk::<PREFIX>() {
        let end = PREFIX + u32::from_be_bytes(length) as usize;
        if end > framed.len() {
            return Err(HangUp);
        }
        messages.push(framed.split_to(end).slice(PREFIX..));
    }
    Ok(messages)
}

pub fn respond(answer: Answer) -> hyper::Response<Body> {
    let is_cut = matches!(answer, Ok(Reply::Cut(_)));
    let (code, messages) = match answer {
        Ok(Reply::Watch(messages)) => (Code::Unavailable, messages.map(Ok).boxed()),
        Ok(Reply::Fallible(messages)) => (Code::Ok, messages),
        Ok(reply) => (Code::Ok, reply.into_stream().map(Ok).boxed()),
        Err(status) => return status.into_http(),
    };
    // The first status goes into the trailers, and ends the body.
    let frames = messages.chain(stream::iter([Err(Status::new(code, ""))])).scan(false, move |has_ended, message| {
        let frame = (!std::mem::replace(has_ended, message.is_err())).then(|| match message {
            Ok(message) => {
                let sent = &message[..message.len() >> u8::from(is_cut)];
                Frame::data(Bytes::from([&[0][..], &(message.len() as u32).to_be_bytes(), sent].concat()))
            }
            Err(status) => {
                let mut trailers = HeaderMap::new();
                let _ = status.add_header(&mut trailers);
                Frame::trailers(trailers)
            }
        });
        ready(frame.map(Ok::<_, Infallible>))
    });
    let mut response = hyper::Response::new(Body::new(StreamBody::new(frames)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// The metadata that says whose a message is. Protobuf messages merge by concatenation, so it goes in front of one.
fn stamp(hostname: &str, status: Option<&Status>) -> Vec<u8> {
    let metadata = wire::Metadata {
        hostname: hostname.into(),
        error: status.map_or_else(String::new, |s| format!("rpc error: code = {:?} desc = {}", s.code(), s.message())),
        status: status.map(|status| wire::RpcStatus { code: status.code().into(), message: status.message().into() }),
    };
    wire::Routed { metadata: Some(metadata) }.encode_to_vec()
}

/// Joins the answers of several nodes into one success, in which a failure is only an item's metadata.
pub fn gather(answers: Vec<(String, Answer)>, streams: bool) -> Reply {
    let (mut items, mut merged) = (Vec::new(), Vec::new());
    for (hostname, answer) in answers {
        let stamp = stamp(&hostname, answer.as_ref().err());
        match answer {
            Ok(Reply::Item(item)) => items.push([stamp, item].concat()),
            Ok(Reply::Messages(messages) | Reply::Watch(messages) | Reply::Cut(messages)) => {
                merged.push(messages.map(move |m| [&stamp[..], &m].concat()).boxed())
            }
            Ok(Reply::Fallible(messages)) => {
                let failure = move |status| self::stamp(&hostname, Some(&status));
                merged.push(messages.map(move |m| m.map_or_else(&failure, |m| [&stamp[..], &m].concat())).boxed())
            }
            Err(_) if streams => merged.push(stream::iter([stamp]).boxed()),
            Err(_) => items.push(stamp),
        }
    }
    if streams {
        Reply::Messages(stream::select_all(merged).boxed())
    } else {
        Reply::messages([wire::Envelope { messages: items }])
    }
}
