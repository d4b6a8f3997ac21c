//! Keeps the listening sockets in step with the world, so that what is down refuses connections.

use std::collections::btree_map::{BTreeMap, Entry};
use std::io;
use std::net::{IpAddr, Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::talos::{Api, apid};
use crate::world::{Quirk, Sim, TICK, World};
use crate::{factory, kubernetes, kvm, proxmox};

/// What answers at an address. When this changes, the address's connections are cut.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Service {
    Proxmox { host: String },
    Kvm,
    Factory,
    Apid { vm: u32, maintenance: bool },
    BlackHole,
    Kubernetes { vm: u32 },
}

impl Service {
    async fn serve(self, sim: Arc<Sim>, mut stream: TcpStream) {
        match self {
            Self::Proxmox { host } => proxmox::serve(sim, host, stream).await,
            Self::Kvm => kvm::serve(sim, stream).await,
            Self::Factory => factory::serve(sim, stream).await,
            Self::Apid { vm, .. } => apid::serve(sim, vm, stream).await,
            Self::BlackHole => drop(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await),
            Self::Kubernetes { vm } => kubernetes::serve(sim, vm, stream).await,
        }
    }
}

fn wanted(world: &World) -> BTreeMap<SocketAddr, Service> {
    let mut wanted = BTreeMap::from([(world.addresses.factory(), Service::Factory)]);
    wanted.extend(world.options.kvm.map(|address| (address, Service::Kvm)));
    for host in world.pve.hosts.iter().filter(|host| host.online && world.options.kvm.is_none()) {
        wanted.insert(host.address, Service::Proxmox { host: host.name.clone() });
    }
    for (vm, os) in world.nodes() {
        let apid = match os.api {
            _ if world.has_quirk(vm, Quirk::BlackHole) => Some(Service::BlackHole),
            _ if world.has_quirk(vm, Quirk::Unreachable) => None,
            Api::Closed => None,
            Api::Maintenance => Some(Service::Apid { vm, maintenance: true }),
            Api::Secured(_) => Some(Service::Apid { vm, maintenance: false }),
        };
        let kubernetes = world.api_server(vm).map(|_| Service::Kubernetes { vm });
        // A node may be given any address, but on a real network the lab never leaves loopback.
        let reachable = os
            .addresses()
            .map(|net| net.addr())
            .filter(|ip| matches!(ip, IpAddr::V4(ip) if ip.is_loopback() || world.options.is_isolated));
        for ip in reachable {
            for (port, service) in [(apid::PORT, &apid), (kubernetes::PORT, &kubernetes)] {
                if let Some(service) = service {
                    wanted.entry((ip, port).into()).or_insert_with(|| service.clone());
                }
            }
        }
    }
    wanted
}

#[derive(Default)]
pub struct Switchboard {
    lines: BTreeMap<SocketAddr, Line>,
    blocked: Option<(SocketAddr, io::ErrorKind)>,
}

impl Switchboard {
    /// Closes and opens sockets. One that cannot be opened is tried again at the next change.
    pub fn rewire(&mut self, sim: &Arc<Sim>, world: &World) {
        let wanted = wanted(world);
        self.lines.retain(|address, line| wanted.get(address) == Some(&line.service));
        self.blocked = None;
        for (address, service) in wanted {
            if let Entry::Vacant(slot) = self.lines.entry(address) {
                match Line::open(sim, address, service) {
                    Ok(line) => _ = slot.insert(line),
                    Err(error) => self.blocked = self.blocked.or(Some((address, error.kind()))),
                }
            }
        }
    }

    pub fn blocked(&self) -> Option<(SocketAddr, io::ErrorKind)> {
        self.blocked
    }
}

/// A listening socket and its connections.
struct Line {
    service: Service,
    /// The listener again, as the type that has `shutdown`: that stops it at once, not when its task next runs.
    socket: std::net::TcpStream,
    _hang_up: DropGuard,
}

impl Line {
    fn open(sim: &Arc<Sim>, address: SocketAddr, service: Service) -> io::Result<Self> {
        let _runtime = sim.runtime.enter();
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let socket = OwnedFd::from(listener.try_clone()?).into();
        let closed = CancellationToken::new();
        let accept = accept(sim.clone(), TcpListener::from_std(listener)?, service.clone(), closed.clone());
        tokio::spawn(closed.clone().run_until_cancelled_owned(accept));
        Ok(Self { service, socket, _hang_up: closed.drop_guard() })
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

async fn accept(sim: Arc<Sim>, listener: TcpListener, service: Service, closed: CancellationToken) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                tokio::spawn(closed.clone().run_until_cancelled_owned(service.clone().serve(sim.clone(), stream)));
            }
            Err(_) => tokio::time::sleep(TICK).await,
        }
    }
}
