//! The Talos image factory, over plain HTTP.

mod catalog;
mod image;
mod qcow2;
mod schematic;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::net::TcpStream;

pub use self::image::{FileName, Format, Image, Platform, decompress};
pub use self::qcow2::qcow2;
pub use self::schematic::Schematic;
use crate::faults::{Api, Fault, Interference};
use crate::net::http::{self, HangUp, Request, Response};
use crate::talos::Version;
use crate::world::Sim;

type Refusal = (u16, String);

pub struct Factory {
    address: SocketAddr,
    pub schematics: BTreeMap<String, Schematic>,
    pub withdrawn: Vec<Version>,
}

impl Factory {
    /// A factory that knows only the empty schematic.
    pub fn new(address: SocketAddr) -> Self {
        let empty = Schematic::empty();
        Self { address, schematics: BTreeMap::from([(empty.id.clone(), empty)]), withdrawn: Vec::new() }
    }

    /// What pulling and running this installer would put on a disk.
    pub fn installer(&self, reference: &str) -> Option<Image> {
        let (repository, tag) = reference.split('@').next()?.rsplit_once(':')?;
        tag.strip_prefix('v')?;
        if repository == "ghcr.io/siderolabs/installer" {
            let version = Version::parse(tag).filter(|version| catalog::has(*version) && version.minor < 14)?;
            return Some(Image {
                version,
                schematic: None,
                platform: Platform::Metal,
                secure_boot: false,
                grub_args: None,
            });
        }
        let (name, id) = repository.strip_prefix(&format!("{}/", self.address))?.split_once('/')?;
        let (name, secure_boot) = name.strip_suffix("-secureboot").map_or((name, false), |name| (name, true));
        let platform = match name {
            "installer" => Platform::Metal,
            _ => Platform::parse(name.strip_suffix("-installer")?)?,
        };
        self.image(id, tag, platform, secure_boot).ok()
    }

    fn schematic(&self, id: &str) -> Result<&Schematic, Refusal> {
        self.schematics.get(id).ok_or((404, "schematic not found".into()))
    }

    fn release(&self, text: &str) -> Result<Version, Refusal> {
        let version = Version::parse(text).ok_or((500, "internal server error".to_owned()))?;
        let is_there = catalog::has(version) && !self.withdrawn.contains(&version);
        if is_there { Ok(version) } else { Err((404, format!("version {version} is not available"))) }
    }

    fn image(&self, id: &str, version: &str, platform: Platform, secure_boot: bool) -> Result<Image, Refusal> {
        let schematic = self.schematic(id)?;
        let version = self.release(version)?;
        if let Some(name) = schematic.extensions.iter().find(|name| !catalog::offers(version, name)) {
            return Err((400, format!("official extension {name:?} is not available for Talos version {version}")));
        }
        Ok(Image { version, schematic: Some(schematic.clone()), platform, secure_boot, grub_args: None })
    }

    fn download(&self, id: &str, version: &str, file: &str) -> Result<Vec<u8>, Refusal> {
        if file.ends_with(".sha256") || file.ends_with(".sha512") {
            return Err((402, "checksums are an enterprise feature".into()));
        }
        let file = FileName::parse(file).ok_or_else(|| (400, format!("invalid profile path: {file:?}")))?;
        Ok(self.image(id, version, file.platform, file.secure_boot)?.render(&file))
    }

    fn answer(&mut self, request: &Request) -> Result<Response, Refusal> {
        let json = |status, body: Value| http::response(status, "application/json", body.to_string());
        let path: Vec<&str> = request.uri().path().split('/').skip(1).collect();
        Ok(match (request.method().as_str(), path.as_slice()) {
            ("POST", ["schematics"]) => {
                let schematic = Schematic::parse(&String::from_utf8_lossy(request.body())).map_err(|why| (400, why))?;
                let reply = json!({ "id": schematic.id, "schematic": schematic.yaml });
                self.schematics.insert(schematic.id.clone(), schematic);
                json(201, reply)
            }
            ("GET", ["schematics", id]) => http::response(200, "application/yaml", self.schematic(id)?.yaml.clone()),
            ("GET", ["versions"]) => json(
                200,
                catalog::tags().filter(|tag| self.withdrawn.iter().all(|gone| gone.to_string() != *tag)).collect(),
            ),
            ("GET", ["version", version, "extensions", "official"]) => {
                json(200, catalog::listing(self.release(version)?))
            }
            ("GET", ["version", version, "overlays", "official"]) => {
                json(200, catalog::overlays(self.release(version)?))
            }
            ("GET" | "HEAD", ["image", id, version, file]) => {
                http::response(200, "application/octet-stream", self.download(id, version, file)?)
            }
            _ => return Err((404, "404 page not found".into())),
        })
    }
}

pub async fn serve(sim: Arc<Sim>, stream: TcpStream) {
    let sim = &sim;
    http::serve(stream, None, |request| async move {
        sim.travel().await;
        let fault = sim.faults.draw(Api::Factory, request.method().as_str(), request.uri().path(), &[]);
        let effect = fault.as_ref().map(Fault::effect);
        match Fault::around(fault, |_| async { sim.note(|world| world.factory.answer(&request)) }).await {
            Ok(Ok(response)) => Ok(http::garbled(response, effect)),
            Ok(Err((status, text))) | Err(Interference::Refused(status, text)) => {
                Ok(http::response(status, "text/plain; charset=utf-8", text + "\n"))
            }
            Err(Interference::Dropped) => Err(HangUp),
        }
    })
    .await;
}
