//! Every client takes the same way out.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::harness::{Cli, Cluster, Project};

/// Speaks CONNECT and SOCKS5, to loopback alone, and notes the ports that it is asked for.
struct Proxy {
    address: SocketAddr,
    ports: Arc<Mutex<BTreeSet<u16>>>,
}

impl Proxy {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), ports: Arc::default() };
        let ports = proxy.ports.clone();
        std::thread::spawn(move || {
            for (client, ports) in listener.incoming().flatten().map(|client| (client, ports.clone())) {
                std::thread::spawn(move || relay(client, &ports));
            }
        });
        proxy
    }

    fn take_ports(&self) -> BTreeSet<u16> {
        std::mem::take(&mut self.ports.lock().unwrap())
    }
}

fn relay(mut client: TcpStream, ports: &Mutex<BTreeSet<u16>>) -> io::Result<u64> {
    let mut reader = BufReader::new(client.try_clone()?);
    let (peer, welcome): (SocketAddrV4, &[u8]) = if reader.fill_buf()?.starts_with(&[5]) {
        let mut request = [0; 10];
        reader.read_exact(&mut request[..3])?;
        client.write_all(&[5, 0])?;
        reader.read_exact(&mut request)?;
        let [.., a, b, c, d, high, low] = request;
        (SocketAddrV4::new([a, b, c, d].into(), u16::from_be_bytes([high, low])), &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
    } else {
        let head = Vec::from_iter((&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
        let peer = head.first().and_then(|line| line.strip_prefix("CONNECT ")?.split(' ').next()?.parse().ok());
        (peer.ok_or(io::ErrorKind::InvalidData)?, b"HTTP/1.1 200 OK\r\n\r\n")
    };
    assert!(peer.ip().is_loopback());
    ports.lock().unwrap().insert(peer.port());
    let mut server = TcpStream::connect(peer)?;
    client.set_nodelay(true).and(server.set_nodelay(true)).and(client.write_all(welcome))?;
    let mut answers = server.try_clone()?;
    std::thread::spawn(move || io::copy(&mut answers, &mut client).and(client.shutdown(Shutdown::Both)));
    io::copy(&mut reader, &mut server).inspect(|_| drop(server.shutdown(Shutdown::Both)))
}

#[test]
fn proxmox_talos_kubernetes_and_the_factory_follow_one_rule() {
    let (mut project, proxy) = (Project::new(Cli::Tofu), Proxy::start());
    let port = |url: &str| url.rsplit(':').next().unwrap().parse().unwrap();
    let [proxmox, factory] = [&project.lab().endpoints()[0], &project.lab().factory_url()].map(|url| port(url));
    project.set_env("ALL_PROXY", format!("socks5://{}", proxy.address));
    project.configure(Cluster::of(1, 0)).apply().succeeds();
    assert_eq!(proxy.take_ports(), [proxmox, factory, 6443, 50000].into());

    project.unset_env("ALL_PROXY");
    project.set_env("HTTPS_PROXY", format!("http://{}", proxy.address));
    project.assert_no_changes();
    assert_eq!(proxy.take_ports(), [proxmox, 6443, 50000].into());

    project.set_env("NO_PROXY", project.lab().subnet());
    project.assert_no_changes();
    assert_eq!(proxy.take_ports(), [].into());
}
