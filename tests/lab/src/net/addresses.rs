//! A `/20` that no other lab uses, and who gets which address in it.
//!
//! | `/24` | Use |
//! |---|---|
//! | 0 to 3 | The gateway at `.1`, then whatever tests assign |
//! | 8 | Proxmox hosts |
//! | 9 | The factory, then real Kubernetes programs |
//! | 12 to 15 | DHCP leases, from the top down |

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::{Duration, Instant};

use ipnet::Ipv4Net;

const PREFIX: u8 = 20;
const SIZE: u32 = 1 << (32 - PREFIX);
const LEASES: usize = 1022;
/// Below the ephemeral range, so that only another lab can be holding it.
const CLAIM_PORT: u16 = 20_000;
/// Longer than any test keeps its lab.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Addresses {
    pub subnet: Ipv4Net,
    /// The DHCP clients, in the order in which they first asked.
    pub leases: Vec<String>,
    /// The kernel grants a listening socket to one owner, across threads and processes, and takes it back however
    /// that owner ends. No lock file does both.
    _claim: TcpListener,
}

impl Addresses {
    pub const MAX_HOSTS: usize = 254;

    pub fn claim() -> io::Result<Self> {
        let mut refusal = io::ErrorKind::AddrInUse.into();
        for _ in 0..64 {
            let network = Ipv4Addr::new(127, fastrand::u8(16..=250), fastrand::u8(..16) << 4, 0);
            match Self::take(network) {
                Ok(addresses) => return Ok(addresses),
                Err(error) => refusal = error,
            }
        }
        Err(refusal)
    }

    /// Claims this subnet, once the lab that has it has stopped.
    pub fn wait_for(subnet: Ipv4Net) -> io::Result<Self> {
        if subnet.prefix_len() != PREFIX || !subnet.network().is_loopback() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let start = Instant::now();
        loop {
            match Self::take(subnet.network()) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse && start.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(100));
                }
                taken => return taken,
            }
        }
    }

    fn take(network: Ipv4Addr) -> io::Result<Self> {
        let claim = TcpListener::bind((Ipv4Addr::from_bits(network.to_bits() + 1), CLAIM_PORT))?;
        Ok(Self { subnet: Ipv4Net::new_assert(network, PREFIX), leases: Vec::new(), _claim: claim })
    }

    pub fn nth(&self, n: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.subnet.network().to_bits() + n % SIZE)
    }

    pub fn host(&self, index: usize) -> SocketAddr {
        (self.nth(8 * 256 + 1 + index as u32), 8006).into()
    }

    pub fn factory(&self) -> SocketAddr {
        (self.nth(9 * 256 + 1), 18_080).into()
    }

    /// Where the real `etcd` and `kube-apiserver` behind a simulated etcd listen.
    pub fn real_kubernetes(&self, etcd: usize) -> Ipv4Addr {
        self.nth(9 * 256 + 2 + etcd as u32)
    }

    /// The same address for the same client every time, until the pool runs out.
    pub fn lease(&mut self, client: &str) -> Option<Ipv4Net> {
        let index = self.leases.iter().position(|known| known == client).unwrap_or_else(|| {
            self.leases.push(client.into());
            self.leases.len() - 1
        });
        (index < LEASES).then(|| Ipv4Net::new_assert(self.nth(SIZE - 2 - index as u32), PREFIX))
    }
}
