//! A web server and a real OpenSSH server, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use talos_lab::Options;
use tempfile::TempDir;

use crate::harness::{Cli, Project, eventually, tool};

/// A cloud image of 3 GiB.
pub fn qcow2() -> Vec<u8> {
    talos_lab::qcow2(3 << 30, &[7; 4096])
}

/// Serves one file under any path.
pub struct Web {
    pub url: String,
    hits: Arc<AtomicUsize>,
}

impl Web {
    pub fn serve(file: Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let web = Self { url: format!("http://{}", listener.local_addr().unwrap()), hits: Arc::default() };
        let hits = web.hits.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty())
                    .for_each(drop);
                hits.fetch_add(1, Relaxed);
                let head = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", file.len());
                let _ = stream.write_all(&[head.as_bytes(), &file].concat());
            }
        });
        web
    }

    pub fn hits(&self) -> usize {
        self.hits.load(Relaxed)
    }
}

/// A program that runs until this is dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// `sshd` at the address of `pve1`, over the directory that the lab takes for storage `local`. Through nss_wrapper it
/// knows one account, which exists only in the project's directory.
pub struct Sshd {
    root: TempDir,
    pub fingerprint: String,
    _daemon: Daemon,
}

impl Sshd {
    pub const PASSWORD: &str = "correct horse";
    const PORT: u16 = 2222;

    /// A project with the keys `host_key` and `user_key`. Its provider knows the server's port and account, and
    /// neither its host key nor a way to log in.
    pub fn with_project() -> (Self, Project) {
        let root = TempDir::new().unwrap();
        std::fs::create_dir_all(root.path().join("local/snippets")).unwrap();
        let mut project =
            Project::with(Cli::Tofu, Options { storage_root: Some(root.path().into()), ..Options::default() });
        project.set_env("PROXMOX_VE_SSH_PORT", Self::PORT);
        project.set_env("PROXMOX_VE_SSH_USERNAME", "snippets");
        for key in ["host_key", "user_key"] {
            project.tool("ssh-keygen", &["-q", "-t", "ed25519", "-N", "", "-f", key]).succeeds();
        }
        let (home, owner) = (project.path("").display().to_string(), root.path().metadata().unwrap());
        let (hash, uid, gid) =
            (project.tool("openssl", &["passwd", "-6", Self::PASSWORD]).stdout, owner.uid(), owner.gid());
        let accounts =
            format!("snippets:{}:{uid}:{gid}::{home}:/bin/sh\nsshd:*:65533:65533::/:/bin/false\n", hash.trim());
        let address = (Self::address(&project), Self::PORT);
        let config = format!(
            "ListenAddress {}:{}\nHostKey {home}host_key\nAuthorizedKeysFile {home}user_key.pub\nPidFile none\n\
             StrictModes no\nUsePAM no\nPermitRootLogin yes\nLogLevel FATAL\nSubsystem sftp internal-sftp\n",
            address.0, address.1
        );
        // As root, sshd insists on the directory that its service would make.
        let _ = std::fs::create_dir_all("/run/sshd");
        let daemon = Daemon::start(
            Command::new(tool("sshd"))
                .args(["-D", "-e", "-f"])
                .arg(project.write("sshd_config", &config))
                .env("LD_PRELOAD", "libnss_wrapper.so")
                .env("NSS_WRAPPER_PASSWD", project.write("passwd", &accounts))
                .env("NSS_WRAPPER_GROUP", project.write("group", &format!("snippets:x:{gid}:\n"))),
        );
        eventually("sshd listens", || TcpStream::connect(address.clone()).is_ok());
        let fingerprint =
            project.tool("ssh-keygen", &["-lf", "host_key.pub"]).stdout.split(' ').nth(1).unwrap().to_owned();
        (Self { root, fingerprint, _daemon: daemon }, project)
    }

    fn address(project: &Project) -> String {
        project.lab().endpoints()[0].split([':', '/']).nth(3).unwrap().to_owned()
    }

    /// Enters the server in the project's `~/.ssh/known_hosts`, under a hashed name.
    pub fn make_known(project: &Project) {
        let key = std::fs::read_to_string(project.path("host_key.pub")).unwrap();
        project.write(".ssh/known_hosts", &format!("[{}]:{} {key}", Self::address(project), Self::PORT));
        project.tool("ssh-keygen", &["-H", "-f", ".ssh/known_hosts"]).succeeds();
    }

    pub fn snippet(&self, name: &str) -> PathBuf {
        self.root.path().join("local/snippets").join(name)
    }

    /// The names in the snippets' folder, hidden ones too.
    pub fn snippets(&self) -> Vec<String> {
        let entries = self.snippet("").read_dir().unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}
