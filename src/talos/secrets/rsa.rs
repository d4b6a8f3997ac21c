//! The RSA key that signs service account tokens. Every node waits for it, so all cores look for its primes.

use std::num::NonZero;

use crypto_primes::hazmat::{SetBits, SmallFactorsSieveFactory};
use crypto_primes::{Flavor, is_prime, multicore};
use rand::SeedableRng;
use rand::rngs::{StdRng, SysRng};
use rsa::{BoxedUint, PrivateKey};

const EXPONENT: u32 = 65_537;

/// A prime is found in about eighty tests, so further threads would mostly test in vain.
const MOST_THREADS: usize = 8;

pub fn generate(bits: u32) -> Option<PrivateKey> {
    let mut random = StdRng::try_from_rng(&mut SysRng).ok()?;
    let threads = std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    // Each search starts at a random number of its own. With the top two bits set, the product has all of its bits.
    let mut prime = || {
        let sieves = SmallFactorsSieveFactory::<BoxedUint>::new(Flavor::Any, bits / 2, SetBits::TwoMsb).ok()?;
        multicore::sieve_and_find(&mut random, sieves, |_, candidate| is_prime(Flavor::Any, candidate), threads).ok()?
    };
    // The exponent does not suit one pair in 30,000.
    (0..4).find_map(|_| PrivateKey::from_p_q(prime()?, prime()?, EXPONENT.into()).ok())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rsa::traits::{PrivateKeyParts, PublicKeyParts};

    use super::*;

    #[test]
    fn a_key_has_all_of_its_bits_and_primes_that_are_far_from_any_other() {
        let keys = [(); 6].map(|()| generate(1024).unwrap());
        assert!(keys.iter().all(|key| key.n().bit_width() == 1024));
        let starts = keys.iter().flat_map(PrivateKeyParts::primes).map(|prime| prime.to_be_bytes()[..12].to_vec());
        assert_eq!(BTreeSet::from_iter(starts).len(), 12);
    }
}
