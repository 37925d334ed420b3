//! Damages a log in the ways that loggers, terminals and mail do.

use proptest::prelude::*;

/// The steps are applied in order: a logger, then a terminal or a mailer, then the encoding of a
/// file.
#[derive(Debug, Clone)]
pub struct LogDamage {
    stamp: &'static str,
    colour: bool,
    lines: Lines,
    quote: &'static str,
    carrier: Carrier,
    encoding: Encoding,
}

#[derive(Debug, Clone, Copy)]
enum Lines {
    Intact,
    Blanks,
    Interleaved,
    WrapWords(usize),
    WrapAnywhere(usize),
    FirstRowMissing,
}

#[derive(Debug, Clone, Copy)]
enum Carrier {
    Plain,
    QuotedPrintable,
    Html,
    Json,
}

#[derive(Debug, Clone, Copy)]
enum Encoding {
    Utf8,
    Crlf,
    Utf16,
    Invalid,
}

pub fn any_damage() -> impl Strategy<Value = LogDamage> {
    use prop::sample::select;
    let stamps = [
        "",
        "",
        "[ 8812.004211] ",
        "2026-03-01T10:00:07.123Z ",
        "Mar  1 10:00:07 gpu7 kernel: ",
        "[rank3]: ",
        "12: ",
    ];
    let lines = prop_oneof![
        select(vec![Lines::Intact, Lines::Blanks, Lines::Interleaved, Lines::FirstRowMissing]),
        (60..100usize).prop_map(Lines::WrapWords),
        (60..100usize).prop_map(Lines::WrapAnywhere),
    ];
    let carriers = vec![
        Carrier::Plain,
        Carrier::Plain,
        Carrier::QuotedPrintable,
        Carrier::Html,
        Carrier::Json,
    ];
    let encodings = vec![Encoding::Utf8, Encoding::Crlf, Encoding::Utf16, Encoding::Invalid];
    (
        select(stamps.to_vec()),
        any::<bool>(),
        lines,
        select(vec!["", "> ", "> > > "]),
        select(carriers),
        select(encodings),
    )
        .prop_map(|(stamp, colour, lines, quote, carrier, encoding)| LogDamage {
            stamp,
            colour,
            lines,
            quote,
            carrier,
            encoding,
        })
        // If `qp 0x443: remote access` is cut before the `3`, the rest looks just like a line of
        // rank 3.
        .prop_filter("ambiguous", |it| {
            it.stamp != "12: " || !matches!(it.lines, Lines::WrapAnywhere(_))
        })
}

impl LogDamage {
    pub fn apply(&self, log: &str) -> Vec<u8> {
        let mut lines: Vec<String> =
            log.lines().map(|line| format!("{}{line}", self.stamp)).collect();
        if matches!(self.lines, Lines::FirstRowMissing) && lines.len() >= 4 {
            lines.remove(1);
        }
        let lines = lines.into_iter().flat_map(|line| self.reflow(line));
        let coloured =
            lines.map(|line| if self.colour { format!("\x1b[1;31m{line}\x1b[0m") } else { line });
        let text: String =
            coloured.map(|line| self.carry(&format!("{}{line}", self.quote)) + "\n").collect();
        let text = match self.carrier {
            Carrier::QuotedPrintable => {
                format!("Content-Transfer-Encoding: quoted-printable\n\n{text}")
            }
            _ => text,
        };
        match self.encoding {
            Encoding::Utf8 => text.into_bytes(),
            Encoding::Crlf => text.replace('\n', "\r\n").into_bytes(),
            Encoding::Utf16 => {
                format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            Encoding::Invalid => [b"caf\xe9 \xff\xfd\n", text.as_bytes()].concat(),
        }
    }

    fn reflow(&self, line: String) -> Vec<String> {
        match self.lines {
            Lines::Intact | Lines::FirstRowMissing => vec![line],
            Lines::Blanks => vec![line, String::new()],
            Lines::Interleaved => vec![line, "[rank5]: step 41 took 812 ms".into()],
            Lines::WrapAnywhere(width) => pieces(&line, width),
            Lines::WrapWords(width) => {
                line.split_inclusive(' ').fold(vec![String::new()], |mut lines, word| {
                    if lines.last().unwrap().len() + word.len() > width {
                        lines.push(String::new());
                    }
                    *lines.last_mut().unwrap() += word;
                    lines
                })
            }
        }
    }

    fn carry(&self, line: &str) -> String {
        match self.carrier {
            Carrier::Plain => line.to_owned(),
            Carrier::QuotedPrintable => {
                let escaped = line.chars().map(|c| {
                    if matches!(c, '=' | '\x1b') { format!("={:02X}", c as u8) } else { c.into() }
                });
                let rows = escaped.collect::<Vec<_>>();
                rows.chunks(70).map(<[String]>::concat).collect::<Vec<_>>().join("=\n")
            }
            Carrier::Html => {
                let escaped = line.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                format!(
                    "<div><span style=\"x\">{}</span><br></div>",
                    escaped.replace("  ", "&nbsp; ")
                )
            }
            Carrier::Json => {
                serde_json::json!({ "log": format!("{line}\n"), "stream": "stderr" }).to_string()
            }
        }
    }
}

fn pieces(line: &str, width: usize) -> Vec<String> {
    line.as_bytes().chunks(width).map(|piece| String::from_utf8_lossy(piece).into()).collect()
}
