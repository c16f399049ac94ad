//! SCRAM (RFC 5802): credentials, and the server's side of the exchange.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use loglane_state::access::{Credential, MIN_ITERATIONS, Scram};
use ring::rand::SystemRandom;
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

use crate::LoginError;

const SALT_BYTES: usize = 32;

pub(crate) fn random() -> [u8; SALT_BYTES] {
    ring::rand::generate(&SystemRandom::new()).expect("the kernel has random bytes").expose()
}

/// From the salted password, which is what Kafka's tools send.
pub fn credential(mechanism: Scram, iterations: u32, salt: &[u8], salted_password: &[u8]) -> Credential {
    Credential {
        mechanism: mechanism.into(),
        iterations,
        salt: salt.into(),
        stored_key: hash(mechanism, &sign(mechanism, salted_password, b"Client Key")),
        server_key: sign(mechanism, salted_password, b"Server Key"),
    }
}

/// One for each mechanism. It takes milliseconds.
pub(crate) fn credentials(password: &str) -> Vec<Credential> {
    Scram::ALL.iter().map(|&mechanism| derive(mechanism, MIN_ITERATIONS, &random(), password)).collect()
}

/// It takes milliseconds.
pub(crate) fn is_password(known: &Credential, password: &str) -> bool {
    let derived = derive(known.mechanism(), known.iterations, &known.salt, password);
    derived.stored_key.ct_eq(&known.stored_key).into()
}

fn derive(mechanism: Scram, iterations: u32, salt: &[u8], password: &str) -> Credential {
    let algorithm = match mechanism {
        Scram::Sha256 => pbkdf2::PBKDF2_HMAC_SHA256,
        Scram::Sha512 => pbkdf2::PBKDF2_HMAC_SHA512,
    };
    let mut salted = vec![0; keyed(mechanism).digest_algorithm().output_len()];
    let rounds = NonZeroU32::new(iterations).unwrap_or(NonZeroU32::MIN);
    pbkdf2::derive(algorithm, rounds, salt, password.as_bytes(), &mut salted);
    credential(mechanism, iterations, salt, &salted)
}

fn keyed(mechanism: Scram) -> hmac::Algorithm {
    match mechanism {
        Scram::Sha256 => hmac::HMAC_SHA256,
        Scram::Sha512 => hmac::HMAC_SHA512,
    }
}

fn sign(mechanism: Scram, key: &[u8], message: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(keyed(mechanism), key), message).as_ref().into()
}

fn hash(mechanism: Scram, bytes: &[u8]) -> Vec<u8> {
    digest::digest(keyed(mechanism).digest_algorithm(), bytes).as_ref().into()
}

/// The client's first message.
pub(crate) struct Greeting<'a> {
    pub user: String,
    header: &'a str,
    bare: &'a str,
    nonce: &'a str,
}

/// What the server has asked the client to prove.
pub(crate) struct Challenge {
    pub user: String,
    credential: Credential,
    header: String,
    nonce: String,
    /// The two first messages.
    transcript: String,
}

impl<'a> Greeting<'a> {
    pub fn parse(message: &'a str) -> Option<Self> {
        let (binding, rest) = message.split_once(',')?;
        let (acting_as, bare) = rest.split_once(',')?;
        let mut fields = bare.split(',');
        let (name, nonce) = (fields.next()?.strip_prefix("n=")?, fields.next()?.strip_prefix("r=")?);
        let is_itself = acting_as.is_empty() || acting_as.strip_prefix("a=") == Some(name);
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let header = &message[..message.len() - bare.len()];
        (matches!(binding, "n" | "y") && is_itself).then_some(Self { user, header, bare, nonce })
    }

    /// Also gives the server's first message.
    pub fn challenge(self, credential: Credential, own_nonce: &str) -> (Challenge, String) {
        let nonce = [self.nonce, own_nonce].concat();
        let first =
            format!("r={nonce},s={},i={}", BASE64_STANDARD.encode(&credential.salt), credential.iterations);
        let (header, transcript) = (BASE64_STANDARD.encode(self.header), format!("{},{first}", self.bare));
        (Challenge { user: self.user, credential, header, nonce, transcript }, first)
    }
}

impl Challenge {
    /// Checks the client's last message, and gives the server's.
    pub fn verify(&self, message: &str) -> Result<String, LoginError> {
        let (claim, proof) = self.split(message).ok_or(LoginError::Malformed)?;
        let (mechanism, transcript) = (self.credential.mechanism(), format!("{},{claim}", self.transcript));
        let signature = sign(mechanism, &self.credential.stored_key, transcript.as_bytes());
        let client_key: Vec<_> = proof.iter().zip(&signature).map(|(a, b)| a ^ b).collect();
        if proof.len() != signature.len()
            || !bool::from(hash(mechanism, &client_key).ct_eq(&self.credential.stored_key))
        {
            return Err(LoginError::Wrong);
        }
        let own = sign(mechanism, &self.credential.server_key, transcript.as_bytes());
        Ok(format!("v={}", BASE64_STANDARD.encode(own)))
    }

    fn split<'a>(&self, message: &'a str) -> Option<(&'a str, Vec<u8>)> {
        let (claim, proof) = message.rsplit_once(",p=")?;
        let mut fields = claim.split(',');
        let (header, nonce) = (fields.next()?.strip_prefix("c=")?, fields.next()?.strip_prefix("r=")?);
        // librdkafka before 2.6.1 repeats its own part of the nonce.
        (header == self.header && nonce.ends_with(&self.nonce))
            .then_some((claim, BASE64_STANDARD.decode(proof).ok()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example of RFC 7677.
    const LAST: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";

    fn challenge(password: &str, nonce: &str) -> Challenge {
        let salt = BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
        let greeting = Greeting::parse("n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap();
        greeting.challenge(derive(Scram::Sha256, 4096, &salt, password), nonce).0
    }

    #[test]
    fn only_the_right_password_in_this_very_exchange_passes() {
        let nonce = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let right = challenge("pencil", nonce);
        assert_eq!(right.verify(LAST).unwrap(), "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
        assert_eq!(challenge("pen", nonce).verify(LAST), Err(LoginError::Wrong));
        assert_eq!(challenge("pencil", "later").verify(LAST), Err(LoginError::Malformed));
        assert!((0..LAST.len()).all(|cut| right.verify(&LAST[..cut]).is_err()));
    }

    #[test]
    fn a_greeting_names_one_user_and_binds_no_channel() {
        assert_eq!(Greeting::parse("y,a=a=2Cb=3D2C,n=a=2Cb=3D2C,r=1,x=y").unwrap().user, "a,b=2C");
        for bad in
            ["", "n,,", "n,,n=ann", "n,a=root,n=ann,r=1", "p=tls-unique,,n=ann,r=1", "n,,m=x,n=ann,r=1"]
        {
            assert!(Greeting::parse(bad).is_none(), "{bad}");
        }
    }
}
