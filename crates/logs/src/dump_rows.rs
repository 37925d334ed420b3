//! Puts hex dumps of completions together from their rows. Rows may be wrapped, missing, or mixed
//! with those of other processes.

use model::completion_entry::{AdapterFamily, CompletionEntry};
use model::fault::Side;

use crate::origin::Origin;

/// How many lines below its header a dump may end.
const HEADER_REACH: u64 = 60;
/// How many unfinished dumps are followed at one time.
const MOST_OPEN: usize = 64;

pub(crate) struct FoundDump<'a> {
    pub line: u64,
    pub by: &'a str,
    pub origin: Origin,
    pub entry: CompletionEntry,
}

struct DumpHeader<'a> {
    line: u64,
    by: &'a str,
    origin: Origin,
}

/// Reads mlx5 dumps, which are four rows of words or of bytes. The last row alone holds all that
/// matters.
#[derive(Default)]
pub(crate) struct Mlx5Rows<'a> {
    headers: Vec<DumpHeader<'a>>,
    /// The words since the last dump ended, each with its line.
    words: Vec<(u32, u64)>,
    /// The bytes of an unfinished word, while rows are printed as bytes.
    bytes: Option<Vec<u8>>,
    /// The hex digits at the end of the last line, which a wrap may have cut from their word.
    cut: String,
    /// Up to this line, rows belong to the Ethernet driver and are ignored.
    ethernet_until: u64,
}

impl<'a> Mlx5Rows<'a> {
    pub fn header(&mut self, line: u64, by: &'a str, origin: Origin) {
        self.headers.retain(|header| header.line + HEADER_REACH >= line);
        if self.headers.len() < MOST_OPEN {
            self.headers.push(DumpHeader { line, by, origin });
        }
        self.ethernet_until = 0;
    }

    pub fn ethernet_header(&mut self, line: u64) {
        self.ethernet_until = line + 12;
    }

    /// Reads one line. Gives the dump that ends in it, if there is one.
    pub fn line(
        &mut self,
        number: u64,
        body: &str,
        origin: impl Fn() -> Origin,
    ) -> Option<FoundDump<'a>> {
        let before = self.words.len();
        self.take_words(number, body);
        let mut ends = (before.max(3)..self.words.len()).map(|last| last + 1);
        let found = ends.find_map(|end| Some((end, self.entry(end, &origin)?)));
        let used = found.as_ref().map_or(self.words.len().saturating_sub(64), |(end, _)| *end);
        self.words.drain(..used);
        found.map(|(_, found)| found).filter(|_| number > self.ethernet_until)
    }

    fn take_words(&mut self, number: u64, body: &str) {
        let cut = std::mem::take(&mut self.cut);
        let is_hex = |token: &str| token.bytes().all(|byte| byte.is_ascii_hexdigit());
        let mut tokens: Vec<&str> = body.split_ascii_whitespace().take(200).collect();
        // Another rank's text may follow the last word of a row with no space between.
        let is_word = |token: &&str| token.len() == 8 && is_hex(token);
        let glued = tokens.windows(4).position(|row| {
            row[..3].iter().all(is_word) && row[3].len() > 8 && row[3].get(..8).is_some_and(is_hex)
        });
        if let Some(at) = glued {
            tokens.truncate(at + 4);
            tokens[at + 3] = &tokens[at + 3][..8];
        } else if let Some(at) = tokens.windows(4).rposition(|row| row.iter().all(is_word)) {
            let end = at + tokens[at..].iter().take_while(|token| is_hex(token)).count();
            tokens.truncate(end);
        }
        let (ahead, tail) =
            tokens.split_at(tokens.iter().rposition(|token| !is_hex(token)).map_or(0, |at| at + 1));
        let has_offset =
            ahead.last().is_some_and(|token| token.ends_with("0:") && token.starts_with("0000"));
        let is_bytes = tail.iter().all(|token| token.len() <= 2);
        if !ahead.is_empty() || !is_bytes {
            self.bytes = None;
        }
        if is_bytes && (has_offset || tail.len() >= 8) {
            self.bytes.get_or_insert_default();
        }
        let size = if self.bytes.is_some() { 2 } else { 8 };
        for (index, token) in tail.iter().enumerate() {
            let joined =
                (index == 0 && ahead.is_empty()).then(|| rejoined(&cut, token, size)).flatten();
            let token = joined.as_deref().unwrap_or(token);
            match (u32::from_str_radix(token, 16), &mut self.bytes) {
                _ if token.len() < size && index + 1 == tail.len() => self.cut = token.to_owned(),
                (Ok(byte), Some(bytes)) if token.len() == size => {
                    bytes.push(byte as u8);
                    if let Ok(word) = <[u8; 4]>::try_from(bytes.as_slice()) {
                        self.words.push((u32::from_be_bytes(word), number));
                        bytes.clear();
                    }
                }
                (Ok(word), None) if token.len() == size => self.words.push((word, number)),
                _ => {}
            }
        }
    }

    /// Gives the dump that ends just before `words[end]`, if there is one.
    fn entry(&mut self, end: usize, origin: &impl Fn() -> Origin) -> Option<FoundDump<'a>> {
        let (words, line) = (&self.words[..end], self.words[end - 1].1);
        let mut entry = CompletionEntry { family: AdapterFamily::Mlx5, words: [None; 16] };
        // If a row is missing or another dump's rows are mixed in, only the last row's place is
        // certain.
        let placed = if words.len() == 16 { words } else { &words[end - 4..] };
        for (slot, (word, _)) in entry.words.iter_mut().rev().zip(placed.iter().rev()) {
            *slot = Some(*word);
        }
        let completion = entry.decode()?;
        let origin = origin();
        self.headers.retain(|header| header.line + HEADER_REACH >= line);
        let header = self.headers.iter().position(|header| header.origin.may_be(&origin));
        // Any hex can decode as a completion by chance, so a dump with no header must look typical.
        let is_clear =
            |index: usize, bits: u32| entry.words[index].is_some_and(|word| word & bits == 0);
        let reserved_are_zero = is_clear(12, u32::MAX)
            && is_clear(13, 0x000f_0000)
            && is_clear(15, 0x0c)
            && words[..end - 4].iter().rev().take(3).all(|(word, _)| *word == 0);
        let is_typical = completion.vendor_err != Some(0)
            && completion.qpn != Some(0)
            && (completion.operation.is_some() || completion.side == Some(Side::Recv));
        let ends_row = end == self.words.len() && self.cut.is_empty();
        match header.map(|at| self.headers.remove(at)) {
            Some(DumpHeader { line, by, origin }) => Some(FoundDump { line, by, origin, entry }),
            None if reserved_are_zero && is_typical && ends_row => {
                Some(FoundDump { line: placed[0].1, by: "", origin, entry })
            }
            None => None,
        }
    }
}

/// Joins a token that a wrap cut in two. The digit at the cut may have been doubled.
fn rejoined(cut: &str, rest: &str, size: usize) -> Option<String> {
    let is_doubled =
        cut.len() >= 2 && cut.as_bytes()[cut.len() - 1] == cut.as_bytes()[cut.len() - 2];
    match cut.len() + rest.len() {
        _ if cut.is_empty() || rest.len() >= size => None,
        length if length == size => Some(format!("{cut}{rest}")),
        length if length == size + 1 && is_doubled => {
            Some(format!("{}{rest}", &cut[..cut.len() - 1]))
        }
        _ => None,
    }
}

/// Reads mthca dumps, which are eight rows that each name their offset.
#[derive(Default)]
pub(crate) struct MthcaRows<'a> {
    /// Each unfinished dump, with the index of its latest row.
    open: Vec<(FoundDump<'a>, u8)>,
}

impl<'a> MthcaRows<'a> {
    /// Adds a row. Gives the dump that the row completes, or the oldest if too many are open.
    pub fn row(
        &mut self,
        line: u64,
        by: &'a str,
        origin: Origin,
        index: u8,
        word: u32,
    ) -> Option<FoundDump<'a>> {
        let same = |(found, _): &(FoundDump<'a>, u8)| found.origin == origin;
        // If no prefix shows the rank, a row goes to the oldest dump that still lacks it.
        let is_recent = |found: &FoundDump<'a>| found.line + HEADER_REACH >= line;
        let fitting = self.open.iter().position(|it| same(it) && it.1 < index && is_recent(&it.0));
        let at = fitting.unwrap_or_else(|| {
            let entry = CompletionEntry { family: AdapterFamily::Mthca, words: [None; 16] };
            self.open.push((FoundDump { line, by, origin, entry }, index));
            self.open.len() - 1
        });
        self.open[at].0.entry.words[usize::from(index)] = Some(word);
        self.open[at].1 = index;
        let ended = if index == 7 { Some(at) } else { (self.open.len() > MOST_OPEN).then_some(0) };
        ended.map(|at| self.open.remove(at).0).filter(is_enough)
    }

    /// Takes the dumps that never got their last row.
    pub fn unfinished(&mut self) -> Vec<FoundDump<'a>> {
        self.open.drain(..).map(|(found, _)| found).filter(is_enough).collect()
    }
}

fn is_enough(found: &FoundDump<'_>) -> bool {
    found.entry.words.iter().flatten().count() >= 4
}
