//! A message on the wire is a frame: its length, its JSON, and a MAC. The MAC also covers the frame's
//! sequence number, so a frame cannot be replayed or left out. Frames are not encrypted.

use model::{Fault, units};

use crate::key::TAG_BYTES;
use crate::{Key, Message};

/// A longer message is refused. The largest real one is a relayed report, of some tens of KiB.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// Turns the messages of one direction into frames.
pub struct Sealer {
    key: Key,
    sequence: u64,
}

impl Sealer {
    pub(crate) fn new(key: Key) -> Self {
        Self { key, sequence: 0 }
    }

    /// The next frame. Frames must be sent in the order in which they were sealed.
    pub fn seal(&mut self, message: &Message) -> Vec<u8> {
        self.seal_json(&serde_json::to_vec(message).expect("messages have only string keys"))
    }

    /// Seals any bytes as if they were a message. Tests use it to send what a newer or broken peer
    /// might.
    pub fn seal_json(&mut self, json: &[u8]) -> Vec<u8> {
        let length = u32::try_from(json.len()).unwrap_or(u32::MAX).to_be_bytes();
        let tag = self.key.sign(&[&self.sequence.to_be_bytes(), &length, json]);
        self.sequence += 1;
        [&length, json, &tag].concat()
    }
}

/// Turns the bytes of one direction back into messages, and checks each MAC.
pub struct Opener {
    key: Key,
    sequence: u64,
    received: Vec<u8>,
}

impl Opener {
    pub(crate) fn new(key: Key) -> Self {
        Self { key, sequence: 0, received: Vec::new() }
    }

    /// Takes bytes as they arrive, in pieces of any size.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.received.extend_from_slice(bytes);
    }

    /// The next message, or `None` while more bytes are needed. After a fault, the stream cannot be
    /// used any more.
    pub fn open(&mut self) -> Result<Option<Message>, Fault> {
        let Some((length, rest)) = self.received.split_first_chunk::<4>() else { return Ok(None) };
        let bytes = u32::from_be_bytes(*length) as usize;
        if bytes > MAX_MESSAGE_BYTES {
            let most = units::size(MAX_MESSAGE_BYTES as u64);
            let reason = format!("it announced a message of {bytes} bytes; the limit is {most}");
            return Err(Fault::protocol(reason));
        }
        let Some(frame) = rest.get(..bytes + TAG_BYTES) else { return Ok(None) };
        let (json, tag) = frame.split_at(bytes);
        if !self.key.verify(&[&self.sequence.to_be_bytes(), length, json], tag) {
            return Err(Fault::protocol("a control message was altered on the way"));
        }
        let message = serde_json::from_slice(json).map_err(|error| {
            let version = model::VERSION;
            Fault::protocol(format!("rdmalens {version} cannot read a control message: {error}"))
        })?;
        self.sequence += 1;
        self.received.drain(..4 + bytes + TAG_BYTES);
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn ends() -> (Sealer, Opener) {
        (Sealer::new(Key::new(b"k")), Opener::new(Key::new(b"k")))
    }

    fn read(json: &str) -> Result<Option<Message>, Fault> {
        let (mut sealer, mut opener) = ends();
        opener.feed(&sealer.seal_json(json.as_bytes()));
        opener.open()
    }

    #[test]
    fn newer_fields_and_messages_are_tolerated() {
        let listening = Message::Listening { ports: vec![7] };
        assert_eq!(read(r#"{"message":"listening","ports":[7],"new":{}}"#), Ok(Some(listening)));
        assert_eq!(read(r#"{"message":"stop","why":"new"}"#), Ok(Some(Message::Stop)));
        assert_eq!(read(r#"{"message":"profile","hz":99}"#), Ok(Some(Message::Unknown)));
    }

    #[test]
    fn messages_keep_the_names_that_the_first_release_sends() {
        let batch = crate::cluster::TaskBatch { tasks: Vec::new(), synchronized_test: Some(1) };
        let order = r#"{"message":"order","tasks":[],"cued_test":1}"#;
        assert_eq!(read(order), Ok(Some(Message::RunTasks(batch))));
        let outcome = Box::new(crate::Outcome { refused_connections: 2, ..Default::default() });
        let json = r#"{"message":"outcome","strangers":2}"#;
        assert_eq!(read(json), Ok(Some(Message::Outcome(outcome))));
        let job = serde_json::to_value(Message::ClusterJob { job: Box::default() }).unwrap();
        assert_eq!(job["message"], "enlist");
    }

    #[test]
    fn a_replayed_message_is_refused() {
        let (mut sealer, mut opener) = ends();
        opener.feed(&sealer.seal(&Message::Stop).repeat(2));
        assert_eq!(opener.open(), Ok(Some(Message::Stop)));
        assert!(opener.open().is_err());
    }

    #[test]
    fn an_oversized_message_is_refused_before_it_arrives() {
        let (_, mut opener) = ends();
        opener.feed(&[0, 0x10, 0, 1]);
        assert!(opener.open().unwrap_err().to_string().contains("the limit is 1 MiB"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn messages_survive_any_cutting(lists: Vec<Vec<u16>>, piece in 1..200usize) {
            let sent: Vec<_> = lists.into_iter().map(|ports| Message::Listening { ports }).collect();
            let (mut sealer, mut opener) = ends();
            let stream: Vec<u8> = sent.iter().flat_map(|message| sealer.seal(message)).collect();
            let mut got = Vec::new();
            for bytes in stream.chunks(piece) {
                opener.feed(bytes);
                got.extend(std::iter::from_fn(|| opener.open().unwrap()));
            }
            prop_assert_eq!(got, sent);
        }

        #[test]
        fn an_altered_message_is_never_delivered(ports: Vec<u16>, at: prop::sample::Index, bit in 0..8) {
            let (mut sealer, mut opener) = ends();
            let mut frame = sealer.seal(&Message::Listening { ports });
            *at.get_mut(&mut frame) ^= 1u8 << bit;
            opener.feed(&frame);
            prop_assert!(!matches!(opener.open(), Ok(Some(_))));
        }
    }
}
