//! The guest agent's channel, on which nothing answers until the guest runs an agent.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Result;
use super::link::Message;
use super::monitor::{Command, Qemu};
use crate::proxmox::PING;
use crate::world::TICK;

pub fn serve(qemu: &Mutex<Qemu>, mut stream: &UnixStream) -> Result<()> {
    for command in serde_json::Deserializer::from_reader(stream).into_iter::<Command>() {
        let Command { execute, arguments, .. } = command?;
        let Some(interfaces) = wait_for_agent(qemu)? else { return Ok(()) };
        let reply = match execute.as_str() {
            "guest-sync-delimited" => {
                stream.write_all(b"\xff")?;
                json!({ "return": arguments["id"] })
            }
            "guest-ping" => json!({ "return": {} }),
            "guest-network-get-interfaces" => json!({ "return": interfaces }),
            // It has no reply: the caller waits for the channel to close.
            "guest-shutdown" => {
                qemu.lock().link.send(&Message::PowerButton)?;
                continue;
            }
            _ => json!({ "error": { "class": "CommandNotFound", "desc": format!("{execute} is not modelled") } }),
        };
        stream.write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}

/// Gives up only after the caller has.
fn wait_for_agent(qemu: &Mutex<Qemu>) -> Result<Option<Vec<Value>>> {
    let start = Instant::now();
    loop {
        let interfaces = qemu.lock().link.send(&Message::Look)?.interfaces;
        if interfaces.is_some() || start.elapsed() > PING + 10 * TICK {
            return Ok(interfaces);
        }
        std::thread::sleep(4 * TICK);
    }
}
