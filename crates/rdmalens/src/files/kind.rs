//! The kinds of output, and telling them from each other and from other programs' files.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use input::saved::{LARGEST_BYTES, is_result};
use model::profile::{Layer, Time};

/// A page's title and a Firefox profile's `meta` lie within this.
const START_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Result,
    Page,
    Folded,
    Firefox,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Page, Self::Folded, Self::Firefox, Self::Result];

    pub fn flag(self) -> &'static str {
        match self {
            Self::Result => "--save",
            Self::Page => "--html",
            Self::Folded => "--folded",
            Self::Firefox => "--firefox",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Result => "a result",
            Self::Page => "a page",
            Self::Folded => "folded stacks",
            Self::Firefox => "a Firefox profile",
        }
    }

    /// `None` unless the whole file is one output of ours. A job's log may well begin with one.
    pub fn of_file(path: &Path) -> io::Result<Option<Self>> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.by_ref().take(START_BYTES as u64).read_to_end(&mut bytes)?;
        let start = input::text(&bytes);
        let Some(kind) = Self::ALL.into_iter().find(|kind| kind.begins(&start)) else {
            return Ok(None);
        };
        file.take(LARGEST_BYTES).read_to_end(&mut bytes)?;
        let is_read_whole = (bytes.len() as u64) < LARGEST_BYTES;
        Ok((is_read_whole && kind.is_all_of(&input::text(&bytes))).then_some(kind))
    }

    fn begins(self, start: &str) -> bool {
        match self {
            Self::Result => start.trim_start().starts_with('{'),
            Self::Page => {
                start.starts_with("<!DOCTYPE html>")
                    && start.contains("default-src 'none'")
                    && start.contains("<title>rdmalens: ")
            }
            Self::Folded => begins_with_a_time(start),
            // samply names the product after the program that it recorded, which may be this one.
            Self::Firefox => {
                start.starts_with(r#"{"meta":"#)
                    && start.contains(r#""product":"rdmalens""#)
                    && start.contains(&format!(r#""name":"{}""#, Layer::ConnectionManager))
            }
        }
    }

    fn is_all_of(self, text: &str) -> bool {
        let is_stack = |line: &str| {
            let count = line.rsplit_once(' ').map(|(_, count)| count.parse::<u64>());
            begins_with_a_time(line) && count.is_some_and(|it| it.is_ok())
        };
        match self {
            Self::Result => is_result(text),
            Self::Page => {
                text.split_once("</html>").is_some_and(|(_, rest)| rest.trim().is_empty())
            }
            Self::Folded => text.lines().all(is_stack),
            Self::Firefox => text.trim_end().lines().count() == 1 && text.trim_end().ends_with('}'),
        }
    }
}

/// Our folded stacks have the kind of time as their root, and other tools' have a function.
fn begins_with_a_time(stack: &str) -> bool {
    stack.split_once(';').is_some_and(|(root, _)| Time::ALL.iter().any(|time| time.name() == root))
}
