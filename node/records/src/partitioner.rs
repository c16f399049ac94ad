//! Which partition a key belongs to.

/// The partition that Kafka's Java producer picks for `key` among `count`, by MurmurHash2.
///
/// # Panics
/// If `count` is 0.
pub fn partition_of(key: &[u8], count: u32) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;

    let (words, tail) = key.as_chunks();
    let mut hash = SEED ^ key.len() as u32;
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    ((hash ^ hash >> 15) & 0x7fff_ffff) % count
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The expected values come from `Utils.murmur2` of kafka-clients 4.4, with the sign bit cleared.
    #[test]
    fn keys_hash_as_in_the_java_client() {
        let keys = ["", "a", "ab", "añ", "lane", "order-17", "customer/0042é"];
        assert_eq!(
            keys.map(|key| partition_of(key.as_bytes(), u32::MAX)),
            [275646681, 584102524, 316155434, 1343688640, 1167659578, 1568318961, 1373126968,]
        );
    }
}
