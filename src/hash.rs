//! The fixed hash behind shards and jitter, and random names and seeds.

use std::hash::{BuildHasher, RandomState};

/// FNV-1a over the seed and the parts, then SplitMix64's finalizer to spread the low bits.
///
/// Shards on different machines and versions must agree, so this never changes.
pub(crate) fn stable(seed: u64, parts: &[&str]) -> u64 {
    // 0xff never occurs in UTF-8, which keeps ("ab", "c") apart from ("a", "bc").
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0xff]));
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for byte in seed.to_le_bytes().into_iter().chain(bytes) {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    }
    hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}

/// Sixteen hexadecimal digits that nobody can guess.
pub(crate) fn random() -> String {
    format!("{:016x}", RandomState::new().hash_one(()))
}

/// A new seed for a run. It is small enough for tools that read JSON numbers as floats.
pub(crate) fn random_seed() -> u64 {
    RandomState::new().hash_one(()) >> 32
}
