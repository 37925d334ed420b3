//! The handshake, in which each end proves to the other that it holds the key.
//!
//! Each end sends a greeting, then a proof. The client proves first, so that someone without the key
//! gets nothing from a server against which to test guesses.

use model::{Fault, Role};

use crate::Key;
use crate::frame::{Opener, Sealer};
use crate::key::TAG_BYTES;

/// The first bytes of every greeting.
pub const MAGIC: &[u8; 8] = b"RDMALENS";
/// The highest version of the protocol that we speak. A client offers its highest, and the server
/// answers with the lower of that and its own.
pub const VERSION: u16 = 1;
/// The length of a greeting: the magic, the version, the flags and the nonce.
pub const GREETING_BYTES: usize = 44;
/// The length of a proof, which is one HMAC.
pub const PROOF_BYTES: usize = TAG_BYTES;
/// What a server sends in place of its proof when the client's was wrong.
pub const REFUSAL: [u8; PROOF_BYTES] = [0; PROOF_BYTES];

const OPEN: u16 = 1;

/// The first thing that each end sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Greeting {
    /// The version of the protocol that the client offers, or that the server has chosen.
    pub version: u16,
    /// Bits that we do not know are kept, since the proofs cover them.
    flags: u16,
    nonce: [u8; 32],
}

impl Greeting {
    /// The client's greeting. `nonce` must be random, and new for each connection.
    pub fn of_client(nonce: [u8; 32]) -> Self {
        Self { version: VERSION, flags: 0, nonce }
    }

    /// The server's answer to this greeting. `open` says that it demands no key.
    pub fn answer(&self, open: bool, nonce: [u8; 32]) -> Self {
        Self { version: self.version.min(VERSION), flags: if open { OPEN } else { 0 }, nonce }
    }

    /// Whether the server that sent this demands no key.
    pub fn is_open(&self) -> bool {
        self.flags & OPEN != 0
    }

    /// The greeting as it is sent. It is [`GREETING_BYTES`] long.
    pub fn to_bytes(&self) -> Vec<u8> {
        [MAGIC, &self.version.to_be_bytes()[..], &self.flags.to_be_bytes(), &self.nonce].concat()
    }

    /// It is `None` while more bytes are needed. Anything else than a greeting is refused at its
    /// first wrong byte.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Fault> {
        if bytes.iter().zip(MAGIC).any(|(got, wanted)| got != wanted) {
            let start = bytes[..bytes.len().min(32)].escape_ascii();
            return Err(Fault::protocol(format!("it sent \"{start}\", which is not rdmalens")));
        }
        let fields = bytes.get(MAGIC.len()..).and_then(<[u8]>::first_chunk::<36>);
        let Some(&[v0, v1, f0, f1, nonce @ ..]) = fields else { return Ok(None) };
        match u16::from_be_bytes([v0, v1]) {
            0 => Err(Fault::protocol("it named protocol version 0, which does not exist")),
            version => Ok(Some(Self { version, flags: u16::from_be_bytes([f0, f1]), nonce })),
        }
    }
}

/// The key and both greetings, from which the proofs and the keys for frames are derived.
pub struct Handshake {
    key: Key,
    transcript: Vec<u8>,
}

impl Handshake {
    /// Both ends must pass the same two greetings.
    pub fn new(key: Key, client: &Greeting, server: &Greeting) -> Self {
        Self { key, transcript: [client.to_bytes(), server.to_bytes()].concat() }
    }

    /// The proof that the end with role `of` sends.
    pub fn proof(&self, of: Role) -> [u8; PROOF_BYTES] {
        self.key.sign(&[of.name().as_bytes(), b" proof", &self.transcript])
    }

    /// Whether `proof` is the right one for that end. The comparison takes constant time.
    pub fn verify(&self, of: Role, proof: &[u8]) -> bool {
        self.key.verify(&[of.name().as_bytes(), b" proof", &self.transcript], proof)
    }

    /// What `role` needs to send and to receive frames. Each direction has its own key, so that a
    /// message cannot be sent back to its sender.
    pub fn session(&self, role: Role) -> (Sealer, Opener) {
        let key = |sender: Role| {
            Key::new(&self.key.sign(&[sender.name().as_bytes(), b" frame", &self.transcript]))
        };
        (Sealer::new(key(role)), Opener::new(key(role.other())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn handshake(key: &str, open: bool, server_nonce: u8) -> Handshake {
        let client = Greeting::of_client([1; 32]);
        Handshake::new(Key::new(key.as_bytes()), &client, &client.answer(open, [server_nonce; 32]))
    }

    #[test]
    fn a_proof_holds_only_for_its_key_role_and_greetings() {
        let proof = handshake("a", false, 2).proof(Role::Client);
        assert!(handshake("a", false, 2).verify(Role::Client, &proof));
        assert!(!handshake("b", false, 2).verify(Role::Client, &proof));
        assert!(!handshake("a", false, 2).verify(Role::Server, &proof));
        assert!(!handshake("a", false, 3).verify(Role::Client, &proof));
        assert!(!handshake("a", true, 2).verify(Role::Client, &proof));
        assert!(!handshake("a", false, 2).verify(Role::Server, &REFUSAL));
    }

    /// Computed apart from this code, from the description in docs/protocol.md.
    #[test]
    fn version_1_proofs_never_change() {
        let hex = handshake("a", false, 2).proof(Role::Client).map(|b| format!("{b:02x}")).concat();
        assert_eq!(hex, "ee48fceefad4ef08647c8adbda66152141fa3df3045cefb54ce7c26259182d27");
    }

    #[test]
    fn a_newer_client_is_answered_in_our_version() {
        let newer = Greeting { version: 7, flags: 0x8000, nonce: [0; 32] };
        assert_eq!(newer.answer(false, [0; 32]).version, VERSION);
    }

    #[test]
    fn junk_is_refused_at_once_and_shown_as_text() {
        let fault = Greeting::parse(b"SSH\x1b").unwrap_err();
        assert_eq!(fault.to_string(), r#"it sent "SSH\x1b", which is not rdmalens"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_greeting_reads_back_only_when_whole(
            version in 1..=u16::MAX, flags: u16, nonce: [u8; 32], cut in 0..GREETING_BYTES,
        ) {
            let greeting = Greeting { version, flags, nonce };
            let bytes = greeting.to_bytes();
            prop_assert_eq!(Greeting::parse(&bytes), Ok(Some(greeting)));
            prop_assert_eq!(Greeting::parse(&bytes[..cut]), Ok(None));
        }
    }
}
