//! The one line with which a server that ssh started reports back. The login may print other lines
//! around it.

use model::Fault;
use model::job::Listening;
use serde::{Deserialize, Serialize};

/// Begins an announcement. It need not begin the line, since a shell's start-up file may print text
/// with no newline.
const MARK: &str = "@rdmalens ";

/// What became of the attempt to start a server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "is", rename_all = "kebab-case")]
pub enum Announcement {
    /// The server is ready for its client.
    Listening(Listening),
    /// rdmalens started, but could not listen.
    Failed {
        /// What stopped it.
        fault: Fault,
    },
    /// The script that looks for rdmalens did not find it.
    Absent {
        /// What `uname -sm` prints there, which shows whether our binary could run.
        system: String,
    },
}

impl Announcement {
    /// The line to print, with its newline.
    pub fn to_line(&self) -> String {
        format!("{MARK}{}\n", serde_json::to_string(self).expect("it has only text for keys"))
    }

    /// Finds an announcement in a line. It is `None` for any other line.
    pub fn parse(line: &str) -> Option<Self> {
        let after = |(at, _)| serde_json::from_str(&line[at + MARK.len()..]).ok();
        line.match_indices(MARK).find_map(after)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_reads_back_after_any_noise_and_only_when_whole(
            noise in "(.{0,8}(@rdmalens )?){0,3}", text in ".{0,8}(@rdmalens |\n)?",
            address: Option<std::net::IpAddr>, port: u16, cut: prop::sample::Index,
        ) {
            prop_assert_eq!(Announcement::parse(&noise), None);
            for said in [
                Announcement::Listening(Listening { address, port }),
                Announcement::Failed { fault: Fault::unsupported(text.clone()) },
                Announcement::Absent { system: text },
            ] {
                let line = said.to_line();
                prop_assert_eq!(line.lines().count(), 1);
                let part = String::from_utf8_lossy(&line.as_bytes()[..cut.index(line.len() - 1)]);
                prop_assert_eq!(Announcement::parse(&part), None);
                prop_assert_eq!(Announcement::parse(&format!("{noise}{line}")), Some(said));
            }
        }
    }
}
