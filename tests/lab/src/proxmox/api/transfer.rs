//! Getting files onto a storage, by upload or by download.

use std::net::{Ipv4Addr, SocketAddr};

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use url::{Position, Url};

use super::Handler::{Slow, Write};
use super::Route;
use crate::factory::{self, Format};
use crate::net::http::header;
use crate::net::pki;
use crate::proxmox::call::Call;
use crate::proxmox::error::{ApiError, Result, fail};
use crate::proxmox::params::Kind::{Bool, MaxLength, OneOf, Pattern, Text};
use crate::proxmox::params::{Field, matches, optional, required};
use crate::proxmox::task::Task;
use crate::world::World;
use crate::{Upload, digest};

const FILE: &[Field] = &[
    required("content", OneOf(&["iso", "vztmpl", "import"])),
    required("filename", MaxLength(255)),
    optional("checksum", Text).requires("checksum-algorithm"),
    optional("checksum-algorithm", OneOf(digest::ALGORITHMS)).requires("checksum"),
];
const SOURCE: &[Field] =
    &[required("url", Pattern("https?://.*")), optional("compression", Text), optional("verify-certificates", Bool)];

pub const ROUTES: &[Route] = &[
    Route::new("POST /nodes/{node}/storage/{storage}/upload", Write(upload))
        .needs("/storage/{storage}", "Datastore.AllocateTemplate")
        .takes(&[FILE]),
    Route::new("POST /nodes/{node}/storage/{storage}/download-url", Write(download))
        .needs("/storage/{storage}", "Datastore.AllocateTemplate")
        .takes(&[FILE, SOURCE]),
    Route::new("GET /nodes/{node}/query-url-metadata", Slow(|call| Box::pin(metadata(call))))
        .takes(&[&[required("url", Pattern("https?://.*")), optional("verify-certificates", Bool)]]),
];

fn authorize_fetch(call: &Call) -> Result<()> {
    if call.caller.may("Sys.Audit") && call.caller.may("Sys.Modify") {
        return Ok(());
    }
    if call.caller.may("Sys.AccessNetwork") { Ok(()) } else { Err(ApiError::forbidden_unexplained()) }
}

async fn metadata(call: Call) -> Result<Value> {
    authorize_fetch(&call)?;
    let size = fetch(call.text("url")).await.map_err(|why| fail(format!("invalid server response: '{why}'")))?.len();
    Ok(json!({ "filename": call.text("url").rsplit('/').next(), "size": size }))
}

/// The file's name as it will be stored, and its volid.
fn destination(call: &Call) -> Result<(String, String)> {
    let name = call.text("filename").rsplit(['/', '\\']).next().unwrap_or_default();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_");
    let (pattern, complaint) = match call.text("content") {
        "iso" => (r".+\.(?i:iso|img)", "wrong file extension"),
        "import" => (r".+\.(ova|qcow2|raw|vmdk)", "invalid filename or wrong extension"),
        _ => (r".+\.tar\.(gz|xz|zst|bz2)", "wrong file extension"),
    };
    if !matches(pattern, &name) {
        return Err(ApiError::parameter("filename", complaint));
    }
    let volid = format!("{}:{}/{name}", call.text("storage"), call.text("content"));
    Ok((name, volid))
}

fn verify_checksum(call: &Call, bytes: &[u8]) -> std::result::Result<(), String> {
    let expected = call.text("checksum");
    match digest::named(call.text("checksum-algorithm"), bytes) {
        Some(got) if !got.eq_ignore_ascii_case(expected) => {
            Err(format!("checksum mismatch: got '{got}' != expect '{expected}'"))
        }
        _ => Ok(()),
    }
}

/// `qemu-img info`, told the format by the extension. Anything passes as raw.
fn verify_format(volid: &str, path: &str, bytes: &[u8]) -> Result<()> {
    let why = match volid.rsplit('.').next() {
        Some("qcow2") if Format::of(bytes) != Format::Qcow2 => "Image is not in qcow2 format",
        Some("vmdk") if !bytes.starts_with(b"KDMV") => "invalid VMDK image descriptor",
        _ => return Ok(()),
    };
    Err(fail(format!("qemu-img: Could not open '{path}': {why}")))
}

fn upload(world: &mut World, call: &Call) -> Result<Value> {
    let (storage, content) = (world.pve.storage(call.text("storage"))?, call.text("content"));
    if !storage.file_based {
        return Err(fail(format!("can't upload to storage type '{}'", storage.plugin())));
    }
    let (name, volid) = destination(call)?;
    if !storage.takes(content) {
        return Err(fail(format!("storage '{}' does not support '{content}' content", storage.name)));
    }
    let (host, bytes) = (call.host().into(), call.file.to_vec());
    world.ledger.uploads.push(Upload { name, host, volid: volid.clone(), bytes });
    Ok(Task::spawn(world, call, "imgcopy", "", |call, task| async move {
        task.work().await?;
        verify_checksum(&call, &call.file).map_err(fail)?;
        verify_format(&volid, &format!("/var/tmp/pveupload-{:032x}", fastrand::u128(..)), &call.file)?;
        call.sim.change(|world| world.pve.write_file(call.host(), &volid, call.file.clone()))
    }))
}

fn download(world: &mut World, call: &Call) -> Result<Value> {
    authorize_fetch(call)?;
    let (storage, content) = (world.pve.storage(call.text("storage"))?, call.text("content"));
    if !storage.file_based {
        return Err(fail(format!("can't upload to storage type '{}', not a file based storage!", storage.plugin())));
    }
    if !storage.takes(content) {
        return Err(fail(format!("storage '{}' is not configured for content-type '{content}'", storage.name)));
    }
    let place = if storage.shared { storage.name.clone() } else { format!("{}/{}", call.host(), storage.name) };
    let (name, volid) = destination(call)?;
    Ok(Task::spawn(world, call, "download", &name, |call, task| transfer(call, task, volid, place)))
}

async fn transfer(call: Call, task: Task, volid: String, place: String) -> Result<()> {
    let folder = call.sim.read(|world| world.storage_path(call.text("storage")));
    let path = format!("{folder}/{}", volid.split_once(':').unwrap_or_default().1.replace("iso/", "template/iso/"));
    let draft = format!("{path}.tmp_dwnl.{}", std::process::id());
    let decompressor = match (call.get("compression"), call.text("content")) {
        (None, _) => "",
        (Some("gz"), "iso") => "zcat",
        (Some("lzo"), "iso") => "lzop -d -c",
        (Some("zst"), "iso") => "zstd -q -d -c",
        (Some("bz2"), "iso") => "bzcat -q",
        (Some(_), "iso") => return Err(fail("no decompression method found")),
        (Some(_), content) => return Err(fail(format!("decompression not supported for {content}"))),
    };
    task.log(format!("downloading {} to {path}", call.text("url")));
    // There is no lock: downloads of one name that start together all run.
    let existing =
        call.sim.read(|world| world.pve.find_volume(call.host(), &volid).map(|(_, file)| file.bytes.clone()));
    task.work().await?;
    if let Some(existing) = existing {
        if call.get("checksum").is_none() {
            return Err(fail(format!("refusing to override existing file '{path}'")));
        }
        return verify_checksum(&call, &existing).map_err(|why| fail(format!("{why}, aborting")));
    }

    let mut bytes = fetch(call.text("url")).await.map_err(|why| {
        task.log(why.to_string());
        // Only the log has the reason. These are wget's codes for a server's error and for the network's.
        fail(format!("download failed: exit code {}", if why.to_string().starts_with("ERROR ") { 8 } else { 4 }))
    })?;
    call.sim.note(|world| *world.ledger.downloads.entry(place).or_default() += 1);
    verify_checksum(&call, &bytes).map_err(fail)?;
    if let Some(method) = call.get("compression") {
        let failed = || fail(format!("command '{decompressor} {draft}' failed: exit code 1"));
        bytes = factory::decompress(method, &bytes).ok_or_else(failed)?.into();
    }
    verify_format(&volid, &draft, &bytes).map_err(|why| fail(format!("failed to verify file: {why}")))?;
    call.sim.change(|world| world.pve.write_file(call.host(), &volid, bytes))
}

/// A plain GET that follows redirects. It resolves no names and uses no proxy, so it cannot leave loopback.
async fn fetch(url: &str) -> std::result::Result<Bytes, pki::Error> {
    let mut url = Url::parse(url)?;
    for _ in 0..20 {
        let host = url.host_str().unwrap_or_default();
        let ip = if host == "localhost" { Some(Ipv4Addr::LOCALHOST) } else { host.parse().ok() };
        let ip = ip.filter(|ip| ip.is_loopback() && url.scheme() == "http");
        let ip = ip.ok_or_else(|| format!("Connecting to {host}... failed: Network is unreachable."))?;
        let stream = tokio::net::TcpStream::connect(SocketAddr::from((ip, url.port().unwrap_or(80)))).await?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = hyper::Request::get(&url[Position::BeforePath..Position::AfterQuery])
            .header("host", &url[Position::BeforeHost..Position::AfterPort])
            .body(Empty::<Bytes>::new())?;
        let response = sender.send_request(request).await?;
        let status = response.status();
        match header(response.headers(), "location") {
            Some(location) if status.is_redirection() => url = url.join(location)?,
            _ if status.is_success() => return Ok(response.collect().await?.to_bytes()),
            _ => {
                return Err(
                    format!("ERROR {}: {}.", status.as_u16(), status.canonical_reason().unwrap_or_default()).into()
                );
            }
        }
    }
    Err("20 redirections exceeded.".into())
}
