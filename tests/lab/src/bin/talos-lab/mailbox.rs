//! The socket through which `talos-lab --do` reaches the lab that it runs in.

use std::convert::Infallible;
use std::ffi::OsString;
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use std::{env, io};

use talos_lab::Lab;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

const VARIABLE: &str = "TALOS_LAB_SOCKET";
const MAX_ORDER: u64 = 4096;
const PATIENCE: Duration = Duration::from_secs(5);

/// What an order prints, or why it failed.
type Answer = Result<String, String>;

pub struct Mailbox {
    listener: UnixListener,
    directory: TempDir,
}

impl Mailbox {
    pub fn open() -> io::Result<Self> {
        // A socket's path holds about 100 bytes, which `TMPDIR` may not leave.
        let directory = tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o700)).tempdir_in("/tmp")?;
        Ok(Self { listener: UnixListener::bind(directory.path().join("orders"))?, directory })
    }

    /// What lets a command find the socket, and this program.
    pub fn env(&self) -> io::Result<[(&'static str, OsString); 2]> {
        std::os::unix::fs::symlink(env::current_exe()?, self.directory.path().join("talos-lab"))?;
        let folders = Vec::from_iter(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        let path =
            env::join_paths([self.directory.path().to_owned()].into_iter().chain(folders)).map_err(io::Error::other)?;
        Ok([(VARIABLE, self.directory.path().join("orders").into()), ("PATH", path)])
    }

    /// Answers one sender at a time. One that goes away or says nothing is nothing to report.
    pub async fn serve(&self, lab: &Lab) -> Infallible {
        loop {
            match self.listener.accept().await {
                Ok((stream, _)) => drop(tokio::time::timeout(PATIENCE, answer(lab, stream)).await),
                Err(_) => tokio::time::sleep(PATIENCE).await,
            }
        }
    }
}

async fn answer(lab: &Lab, mut stream: UnixStream) -> io::Result<()> {
    let mut order = Vec::new();
    (&mut stream).take(MAX_ORDER).read_to_end(&mut order).await?;
    let answer: Answer = match serde_json::from_slice::<Vec<String>>(&order) {
        Ok(words) => lab.obey(&Vec::from_iter(words.iter().map(String::as_str))),
        Err(_) => Err(format!("an order has at most {MAX_ORDER} bytes")),
    };
    stream.write_all(&serde_json::to_vec(&answer)?).await
}

pub fn send(words: &[String]) -> Answer {
    let socket = env::var_os(VARIABLE).ok_or("--do works only inside a lab, as in `talos-lab -- bash`")?;
    let exchange = || {
        let stream = std::os::unix::net::UnixStream::connect(socket)?;
        serde_json::to_writer(&stream, words)?;
        stream.shutdown(Shutdown::Write)?;
        let mut answers = serde_json::Deserializer::from_reader(&stream).into_iter::<Answer>();
        Ok::<_, io::Error>(answers.next().ok_or(io::ErrorKind::UnexpectedEof)??)
    };
    exchange().map_err(|error| format!("the lab does not answer: {error}"))?
}
