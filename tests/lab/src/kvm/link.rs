//! What the stand-in and the lab say to each other: a line of JSON each way.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::machine::Machine;
use super::{Failure, Result};

#[derive(Serialize, Deserialize)]
pub enum Message {
    /// The first message, which powers the guest on, and the one after every change.
    Hardware {
        machine: Box<Machine>,
        /// By the id of the device that each is in.
        media: BTreeMap<String, Medium>,
    },
    PowerButton,
    Reset,
    /// Only asks for the reply.
    Look,
}

/// What is in a drive.
#[derive(Clone, Serialize, Deserialize)]
pub struct Medium {
    pub identity: String,
    pub size: u64,
    /// All of a CD-ROM, and the start of a disk that is not blank.
    #[serde(with = "base64_text")]
    pub bytes: Vec<u8>,
}

/// The reply to every message.
#[derive(Serialize, Deserialize)]
pub struct GuestState {
    pub is_on: bool,
    /// What its agent would list, if one runs.
    pub interfaces: Option<Vec<Value>>,
}

/// The stand-in's end.
pub struct Link(BufReader<TcpStream>);

impl Link {
    pub fn connect(lab: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(lab).map_err(|error| Failure(format!("no lab at {lab}: {error}")))?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn send(&mut self, message: &Message) -> Result<GuestState> {
        self.0.get_mut().write_all((serde_json::to_string(message)? + "\n").as_bytes())?;
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        serde_json::from_str(&line).map_err(|_| Failure("the lab has gone".into()))
    }
}

mod base64_text {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}
