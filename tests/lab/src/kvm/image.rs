//! The files and volumes behind a VM's drives. Anything but a raw one is left to the host's `qemu-img`.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::process::Command;

use serde::{Deserialize, Serialize};

use super::link::Medium;
use super::{Failure, Result, run};

const BLOCK: u64 = 64 << 10;
/// The most that is read of a CD-ROM: far more than a seed, or an ISO of the lab's factory.
const MAX_CD: u64 = 16 << 20;
/// Where a disk carries its identity, which therefore follows it through every move and copy.
const STAMP_OFFSET: usize = 512;
const STAMP_TAG: &str = "talos-lab disk ";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Image {
    pub path: String,
    pub format: String,
}

impl Image {
    fn is_raw(&self) -> bool {
        self.format == "raw"
    }

    fn open(&self) -> Result<File> {
        File::open(&self.path).map_err(|error| Failure(format!("Could not open '{}': {error}", self.path)))
    }

    /// Its size as a guest sees it.
    pub fn size(&self) -> Result<u64> {
        #[derive(Deserialize)]
        struct Info {
            #[serde(rename = "virtual-size")]
            size: u64,
        }
        if self.is_raw() {
            return Ok(self.open()?.metadata()?.len());
        }
        let info = run(Command::new("qemu-img").args(["info", "--output=json", "-f", &self.format, &self.path]))?;
        Ok(serde_json::from_slice::<Info>(&info)?.size)
    }

    fn head(&self, length: u64) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if self.is_raw() {
            self.open()?.take(length).read_to_end(&mut bytes)?;
            return Ok(bytes);
        }
        let copy = tempfile::NamedTempFile::new()?;
        let range = [format!("bs={BLOCK}"), format!("count={}", length / BLOCK)];
        let files = [format!("if={}", self.path), format!("of={}", copy.path().display())];
        run(Command::new("qemu-img").args(["dd", "-f", &self.format, "-O", "raw"]).args(range).args(files))?;
        Ok(std::fs::read(copy.path())?)
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        if self.is_raw() {
            return Ok(File::options().write(true).open(&self.path)?.write_all_at(bytes, offset as u64)?);
        }
        let source = tempfile::NamedTempFile::new()?;
        std::fs::write(&source, bytes)?;
        let write = format!("write -s {} {offset} {}", source.path().display(), bytes.len());
        run(Command::new("qemu-io").args(["-f", &self.format, "-c", &write, &self.path])).map(drop)
    }

    pub fn read_as_cdrom(&self) -> Result<Medium> {
        let bytes = self.head(MAX_CD)?;
        Ok(Medium { identity: crate::digest::sha256(&bytes), size: self.size()?, bytes })
    }

    /// Reads what a firmware would, and stamps a disk that no guest has had before.
    pub fn read_as_disk(&self) -> Result<Medium> {
        let mut bytes = self.head(BLOCK)?;
        let fresh = format!("{STAMP_TAG}{:016x}", fastrand::u64(..));
        let stamp = bytes.get_mut(STAMP_OFFSET..STAMP_OFFSET + fresh.len());
        let stamp = stamp.ok_or_else(|| Failure(format!("'{}' is too small for a disk", self.path)))?;
        if !stamp.starts_with(STAMP_TAG.as_bytes()) {
            self.write(STAMP_OFFSET, fresh.as_bytes())?;
            stamp.copy_from_slice(fresh.as_bytes());
        }
        let identity = String::from_utf8_lossy(&stamp[STAMP_TAG.len()..]).into_owned();
        stamp.fill(0);
        if bytes.iter().all(|&byte| byte == 0) {
            bytes.clear();
        }
        Ok(Medium { identity, size: self.size()?, bytes })
    }

    /// Does nothing to a volume that its storage has grown already.
    pub fn grow(&self, size: u64) -> Result<()> {
        if self.size()? < size {
            run(Command::new("qemu-img").args(["resize", "-f", &self.format, &self.path, &size.to_string()]))?;
        }
        Ok(())
    }

    /// Copies it onto an image that has just been made.
    pub fn copy_to(&self, target: &Self) -> Result<()> {
        let formats = ["-f", &self.format, "-O", &target.format];
        let mut convert = Command::new("qemu-img");
        run(convert.args(["convert", "-n", "--target-is-zero"]).args(formats).args([&self.path, &target.path]))
            .map(drop)
    }
}
