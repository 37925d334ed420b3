//! What programs print and what drivers count, kept as data.
//!
//! Each program or driver has one TOML file in `data/`. The files are embedded in the binary, and
//! this crate's `README.md` describes their format.
//!
//! - A [`KnowledgeFile`] is one parsed file. [`built_in`] parses the embedded ones.
//! - A [`MessageEntry`] holds the templates of something that a program prints, and its [`Meaning`].
//!   The `logs` crate searches text for them.
//! - [`counters`] tells `diagnose` what kind of trouble a counter shows.
//!
//! Nothing is parsed until a command asks for it.
//!
//! Internal to rdmalens.

#![warn(missing_docs)]

pub mod braces;
pub mod counters;
mod file;
mod message;

pub use file::{KnowledgeError, KnowledgeFile, LogLevels, Printer};
pub use message::{Example, Meaning, MessageEntry};

/// The name and the text of each file in `data/`, sorted by name.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/files.rs"));

/// Parses every embedded file. It fails only in a build whose tests fail too.
pub fn built_in() -> Result<Vec<KnowledgeFile>, KnowledgeError> {
    FILES.iter().map(|(name, text)| KnowledgeFile::parse(name, text)).collect()
}
