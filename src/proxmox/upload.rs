//! Uploading a file, by the shortest way.
//!
//! A host that is sent a file for another logs in there twice and probes all of its storages before it answers, and
//! hangs up on its own client if that takes five seconds. It has three workers for this and all else.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::Deserialize;

use super::request::{Payload, Request, segments};
use super::{ApiError, Client, Content, HostName, VolumeId, reply};

/// Where an upload is sent.
enum Way {
    /// To this host itself, through the only endpoint of this client.
    Direct(Client, HostName),
    /// To whichever host answers, which passes it on.
    Relayed,
}

impl Client {
    /// Writes a file, replacing any of that name.
    pub async fn upload(&self, host: &HostName, file: &VolumeId, bytes: &[u8]) -> Result<(), ApiError> {
        self.send_file(host, file, bytes.into()).await
    }

    pub(super) async fn send_file(&self, host: &HostName, file: &VolumeId, payload: Payload) -> Result<(), ApiError> {
        let request = |host: &HostName| {
            let path = segments!["nodes", host, "storage", file.storage, "upload"];
            Request::upload(path, file.content().unwrap_or(Content::Iso), file.file_name(), payload.clone())
        };
        if let Way::Direct(client, taker) = self.way_to(host, file).await {
            match client.run(&request(&taker)).await {
                Err(error) if error.is_undelivered() => {}
                result => return result,
            }
        }
        self.run(&request(host).relayed()).await.map_err(|error| match error {
            ApiError::Uncertain { call, cause } => {
                let cause = format!(
                    "{cause}. An upload that one host passes on to another gets five seconds, which a slow or dead \
                     storage on {host} uses up. Add {host} to `proxmox.endpoints`, or disable that storage"
                );
                ApiError::Uncertain { call, cause }
            }
            error => error,
        })
    }

    async fn way_to(&self, host: &HostName, file: &VolumeId) -> Way {
        let ask = self.by_endpoint().map(async |(_, client)| Some((client.connected_host().await?, client)));
        let (mut answers, mut others) = (FuturesUnordered::from_iter(ask), Vec::new());
        while let Some(answer) = answers.next().await {
            match answer {
                Some((connected, client)) if connected == *host => return Way::Direct(client, connected),
                other => others.extend(other),
            }
        }
        let storages = if others.is_empty() { Vec::new() } else { self.brief().storages().await.unwrap_or_default() };
        let shared = storages.iter().find(|storage| storage.name == file.storage && storage.shared);
        let sharer = others.into_iter().find(|(other, _)| shared.is_some_and(|storage| storage.is_on(other)));
        sharer.map_or(Way::Relayed, |(other, client)| Way::Direct(client, other))
    }

    /// The host behind this client's only endpoint, if that answers and we may audit it.
    async fn connected_host(&self) -> Option<HostName> {
        #[derive(Deserialize)]
        struct Member {
            name: Option<String>,
            #[serde(default, deserialize_with = "reply::flag")]
            local: bool,
        }
        let ask = async || {
            let members: Vec<Member> =
                self.brief().call_once(&Request::get(segments!["cluster", "status"])).await.ok()?;
            members.into_iter().find(|member| member.local)?.name?.parse().ok()
        };
        self.endpoints_host()?.get_or_init(ask).await.clone()
    }
}
