//! Taking a node back to having no config and no data.

use prost::Message;
use tonic::Code;

use super::proto::machine::reset_request::Partition;
use super::proto::machine::{self};
use super::{Node, TalosError, WRITE_TIMEOUT};

/// How a node is reset. Talos stays on its disk either way.
#[derive(Clone, Copy, Debug)]
pub struct Reset {
    /// Whether it drains and leaves etcd first.
    pub graceful: bool,
    /// Whether it boots again, and does not power off.
    pub reboot: bool,
}

impl Node {
    /// Wipes its config and its data. Returns once it stops its services, which is past the point of no return.
    pub async fn reset(&self, Reset { graceful, reboot }: Reset) -> Result<(), TalosError> {
        let mut labels = vec!["STATE", "EPHEMERAL"];
        // From 1.14 each of these can have a partition of its own. Talos refuses a label that it does not know.
        for label in ["ETCD", "CRI", "KUBELET", "LOG"] {
            labels.extend(self.volume(label).await?.filter(|volume| !volume.location.is_empty()).map(|_| label));
        }
        let watch = machine::EventsRequest { tail_events: 0 };
        let mut events = self.call("Events", WRITE_TIMEOUT, self.machine().events(watch)).await?;
        let partitions = labels.into_iter().map(|label| Partition { label: label.into(), wipe: true }).collect();
        let request = machine::ResetRequest { graceful, reboot, partitions };
        let reply = self.call("Reset", WRITE_TIMEOUT, self.machine().reset(request)).await?;
        let actor = reply.messages.into_iter().next().unwrap_or_default().actor_id;
        // The stream ends, too, when the node goes down.
        while let Ok(Some(event)) = events.message().await {
            let Some(data) = event.data.filter(|_| event.actor_id == actor) else { continue };
            if data.type_url.ends_with(".TaskEvent")
                && machine::TaskEvent::decode(&data.value[..]).is_ok_and(|event| event.task == "stopAllServices")
            {
                break;
            } else if data.type_url.ends_with(".SequenceEvent")
                && let Ok(machine::SequenceEvent { error: Some(error), .. }) = Message::decode(&data.value[..])
            {
                let address = self.target.node.name();
                return Err(TalosError::Refused {
                    address,
                    call: "Reset",
                    code: Code::Unknown,
                    message: error.message,
                });
            }
        }
        Ok(())
    }
}
