//! Randomness as a function of the seed, a purpose and a position, so that no draw depends on an earlier one.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use xxhash_rust::xxh3::xxh3_64;

pub type Random = ChaCha8Rng;

pub fn stream(seed: u64, purpose: &str, position: [u64; 2]) -> Random {
    let words = [seed, xxh3_64(purpose.as_bytes()), position[0], position[1]];
    Random::from_seed(bytemuck::cast(words.map(u64::to_le_bytes)))
}
