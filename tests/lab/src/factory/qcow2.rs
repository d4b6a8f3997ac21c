//! The simplest qcow2 file that `qemu-img` accepts: one table of each kind, then the start of the disk.

pub const MAGIC: &[u8] = b"QFI\xfb";
const CLUSTER_BITS: u32 = 16;
const CLUSTER: usize = 1 << CLUSTER_BITS;
/// After the header, in this order.
const REFCOUNT_TABLE: usize = CLUSTER;
const REFCOUNT_BLOCK: usize = 2 * CLUSTER;
const L1_TABLE: usize = 3 * CLUSTER;
const L2_TABLE: usize = 4 * CLUSTER;
const DATA: usize = 5 * CLUSTER;
/// Marks a table's entry as the only reference to its cluster.
const COPIED: u64 = 1 << 63;

/// A disk of `size` bytes that begins with `start`, as a qcow2 file.
pub fn qcow2(size: u64, start: &[u8]) -> Vec<u8> {
    let mut file = [&vec![0; DATA], start].concat();
    file.resize(file.len().next_multiple_of(CLUSTER), 0);
    let end = file.len();
    let mut put = |offset: usize, part: &[u8]| file[offset..offset + part.len()].copy_from_slice(part);
    let pointer = |offset: usize| (offset as u64).to_be_bytes();
    let entry = |offset: usize| (offset as u64 | COPIED).to_be_bytes();

    put(0, MAGIC);
    put(4, &2u32.to_be_bytes());
    put(20, &CLUSTER_BITS.to_be_bytes());
    put(24, &size.to_be_bytes());
    put(36, &(size.div_ceil((CLUSTER * CLUSTER / 8) as u64) as u32).to_be_bytes());
    put(40, &pointer(L1_TABLE));
    put(48, &pointer(REFCOUNT_TABLE));
    put(56, &1u32.to_be_bytes());
    put(REFCOUNT_TABLE, &pointer(REFCOUNT_BLOCK));
    put(REFCOUNT_BLOCK, &1u16.to_be_bytes().repeat(end / CLUSTER));
    put(L1_TABLE, &entry(L2_TABLE));
    put(L2_TABLE, &Vec::from_iter((DATA..end).step_by(CLUSTER).flat_map(entry)));
    file
}

/// The start of the disk in a file that [`qcow2`] made; any other bytes are a raw disk already.
pub fn unpacked(bytes: &[u8]) -> &[u8] {
    if bytes.starts_with(MAGIC) { bytes.get(DATA..).unwrap_or_default() } else { bytes }
}
