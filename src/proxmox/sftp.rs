//! Writing snippets over SFTP, since no call of the API can.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use russh::client::{self, Handle};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::known_hosts::known_host_keys_path;
use russh::keys::ssh_key::Fingerprint;
use russh::keys::{HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh_sftp::client::RawSftpSession;
use russh_sftp::client::error::Error as Refusal;
use russh_sftp::protocol::{FileAttributes, OpenFlags, Packet, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;

use super::{ApiError, Client, HostName, VolumeId};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// The largest write that every server takes.
const CHUNK: usize = 32 << 10;
/// sshd starts to drop connections once ten are logging in.
static LOGINS: Semaphore = Semaphore::const_new(4);

/// How to log in to the hosts, and how to know them.
pub struct Ssh {
    /// The account.
    pub username: String,
    /// Tried first.
    pub private_key: Option<Arc<PrivateKey>>,
    /// Its keys are tried next.
    pub agent_socket: Option<PathBuf>,
    /// Tried last.
    pub password: Option<SecretString>,
    /// Where hosts are, if not at their address in the Proxmox cluster.
    pub addresses: BTreeMap<String, String>,
    /// The port on every host.
    pub port: u16,
    /// Host keys that are accepted for any host.
    pub fingerprints: Vec<Fingerprint>,
    /// Host keys by address.
    pub known_hosts: Option<PathBuf>,
}

/// Why a snippet was not written.
#[derive(Debug, thiserror::Error)]
pub enum SftpError {
    /// Proxmox did not say where to write.
    #[error(transparent)]
    Proxmox(#[from] ApiError),
    /// The storage is no directory.
    #[error("the storage of {0} has no path on the host. Name a storage that keeps files")]
    NoPath(VolumeId),
    /// No session came about.
    #[error(
        "SSH to {0} failed: {1}. Check `proxmox.ssh.addresses` and `proxmox.ssh.port`, or use `delivery = \"iso\"`"
    )]
    Unreachable(String, String),
    /// Nothing was sent, since the host is not known to be itself.
    #[error(
        "the SSH host key of {0} is not trusted. Compare this fingerprint with what `ssh-keygen -lf` prints for that \
         host's keys in /etc/ssh, then enter the host in `known_hosts` or add this to `proxmox.ssh`:\n\n  \
         fingerprints = [\"{1}\"]"
    )]
    Untrusted(String, Fingerprint),
    /// Every way to log in failed.
    #[error(
        "{0} refused the SSH login of {1}. Set `proxmox.ssh.private_key` or `password`, or load a key into the agent"
    )]
    Unauthorized(String, String),
    /// The server refused a file operation.
    #[error("writing {0} over SFTP: {1}. The SSH user must be able to write to that directory")]
    Write(String, Refusal),
}

/// Accepts the host keys that it was given.
struct Verifier {
    fingerprints: Vec<Fingerprint>,
    keys: Vec<PublicKey>,
}

#[derive(Debug)]
enum Handshake {
    Untrusted(Fingerprint),
    Failed(russh::Error),
}

impl From<russh::Error> for Handshake {
    fn from(error: russh::Error) -> Self {
        Self::Failed(error)
    }
}

impl client::Handler for Verifier {
    type Error = Handshake;

    async fn check_server_key(&mut self, presented: &PublicKeyOrCertificate) -> Result<bool, Handshake> {
        let PublicKeyOrCertificate::PublicKey { key, .. } = presented else { return Ok(false) };
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        let is_known = self.keys.iter().any(|known| known.key_data() == key.key_data());
        if is_known || self.fingerprints.contains(&fingerprint) {
            Ok(true)
        } else {
            Err(Handshake::Untrusted(fingerprint))
        }
    }
}

impl Ssh {
    /// Whether there is any way to log in.
    pub fn has_credentials(&self) -> bool {
        self.private_key.is_some() || self.agent_socket.is_some() || self.password.is_some()
    }

    async fn connect(&self, host: &HostName, address: &str) -> Result<Handle<Verifier>, SftpError> {
        let peer = format!("{host} ({address} port {})", self.port);
        let recorded = |name: &str| known_host_keys_path(name, self.port, self.known_hosts.as_ref()?).ok();
        let keys: Vec<PublicKey> =
            [address, &host.to_string()].into_iter().filter_map(recorded).flatten().map(|(_, key)| key).collect();
        // A host has a key of each type; ask for one that we can recognise.
        let mut config = client::Config::default();
        config.preferred.key.to_mut().sort_by_key(|algorithm| {
            !keys
                .iter()
                .any(|key| key.algorithm() == *algorithm || (key.algorithm().is_rsa() && algorithm.clone().is_rsa()))
        });
        let verifier = Verifier { fingerprints: self.fingerprints.clone(), keys };
        let _turn = LOGINS.acquire().await;
        let connecting = client::connect(Arc::new(config), (address, self.port), verifier);
        let mut session = match tokio::time::timeout(CONNECT_TIMEOUT, connecting).await {
            Ok(Ok(session)) => session,
            Ok(Err(Handshake::Untrusted(fingerprint))) => return Err(SftpError::Untrusted(peer, fingerprint)),
            Ok(Err(Handshake::Failed(error))) => return Err(SftpError::Unreachable(peer, error.to_string())),
            Err(_) => return Err(SftpError::Unreachable(peer, "no answer".to_owned())),
        };
        match self.log_in(&mut session).await {
            Ok(true) => Ok(session),
            Ok(false) => Err(SftpError::Unauthorized(peer, self.username.clone())),
            Err(error) => Err(SftpError::Unreachable(peer, error.to_string())),
        }
    }

    async fn log_in(&self, session: &mut Handle<Verifier>) -> Result<bool, russh::Error> {
        let (user, rsa_hash) = (&self.username, session.best_supported_rsa_hash().await?.flatten());
        if let Some(key) = &self.private_key
            && session.authenticate_publickey(user, PrivateKeyWithHashAlg::new(key.clone(), rsa_hash)).await?.success()
        {
            return Ok(true);
        }
        if self.log_in_by_agent(session, rsa_hash).await.is_some() {
            return Ok(true);
        }
        match &self.password {
            Some(password) => Ok(session.authenticate_password(user, password.expose_secret()).await?.success()),
            None => Ok(false),
        }
    }

    /// An agent that is gone or empty is no error: the variable that names it often outlives it.
    async fn log_in_by_agent(&self, session: &mut Handle<Verifier>, rsa_hash: Option<HashAlg>) -> Option<()> {
        #[cfg(unix)]
        let mut agent = AgentClient::connect_uds(self.agent_socket.as_ref()?).await.ok()?;
        #[cfg(windows)]
        let mut agent = AgentClient::connect_named_pipe(self.agent_socket.as_ref()?).await.ok()?;
        for identity in agent.request_identities().await.ok()? {
            let AgentIdentity::PublicKey { key, .. } = identity else { continue };
            let hash = rsa_hash.filter(|_| key.algorithm().is_rsa());
            if session.authenticate_publickey_with(&self.username, key, hash, &mut agent).await.ok()?.success() {
                return Some(());
            }
        }
        None
    }
}

impl Client {
    /// Writes snippets on a host. Each file has its old content or its new at every moment, and none is replaced
    /// before all have arrived.
    pub async fn write_snippets(
        &self,
        ssh: &Ssh,
        host: &HostName,
        files: &[(VolumeId, &str)],
    ) -> Result<(), SftpError> {
        let mut targets = Vec::new();
        for (file, text) in files {
            targets.push((self.path_of(file).await?.ok_or_else(|| SftpError::NoPath(file.clone()))?, *text));
        }
        let address = match ssh.addresses.get(&host.to_string()) {
            Some(address) => address.clone(),
            None => self.address_of(host).await?,
        };
        let session = ssh.connect(host, &address).await?;
        let broken = |error: &dyn std::fmt::Display| SftpError::Unreachable(host.to_string(), error.to_string());
        let channel = session.channel_open_session().await.map_err(|error| broken(&error))?;
        channel.request_subsystem(true, "sftp").await.map_err(|error| broken(&error))?;
        let sftp = RawSftpSession::new(channel.into_stream());
        sftp.init().await.map_err(|error| broken(&error))?;

        let written = async {
            for (path, text) in &targets {
                write(&sftp, &draft(path), text).await.map_err(|error| SftpError::Write(path.clone(), error))?;
            }
            for (path, _) in &targets {
                replace(&sftp, &draft(path), path).await.map_err(|error| SftpError::Write(path.clone(), error))?;
            }
            Ok(())
        };
        let result = written.await;
        for (path, _) in targets.iter().filter(|_| result.is_err()) {
            let _ = sftp.remove(draft(path)).await;
        }
        result
    }

    /// A host's address inside its cluster, or else its name.
    async fn address_of(&self, host: &HostName) -> Result<String, ApiError> {
        Ok(self.host_addresses().await?.remove(&host.to_string()).unwrap_or_else(|| host.to_string()))
    }
}

/// Hidden from Proxmox's listing, and always the same, so that the next write takes up what a crash left.
fn draft(path: &str) -> String {
    let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
    format!("{folder}/.{name}.part")
}

async fn write(sftp: &RawSftpSession, path: &str, text: &str) -> Result<(), Refusal> {
    // Only root's daemons need to read it, and user-data holds secrets.
    let private = FileAttributes { permissions: Some(0o600), ..FileAttributes::empty() };
    let file = sftp.open(path, OpenFlags::WRITE | OpenFlags::CREATE | OpenFlags::TRUNCATE, private).await?.handle;
    for (index, chunk) in text.as_bytes().chunks(CHUNK).enumerate() {
        sftp.write(file.as_str(), (index * CHUNK) as u64, chunk.to_vec()).await?;
    }
    sftp.close(file).await.map(drop)
}

/// SFTP's own rename refuses to overwrite; OpenSSH's extension does so atomically.
async fn replace(sftp: &RawSftpSession, from: &str, to: &str) -> Result<(), Refusal> {
    let string = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    match sftp.extended("posix-rename@openssh.com", [string(from), string(to)].concat()).await? {
        Packet::Status(status) if status.status_code == StatusCode::Ok => Ok(()),
        Packet::Status(status) => Err(status.into()),
        _ => Err(Refusal::UnexpectedPacket),
    }
}
