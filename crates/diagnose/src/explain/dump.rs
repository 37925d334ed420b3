//! Explains a dumped error completion word by word.

use model::codes::{status, vendor};
use model::completion_entry::AdapterFamily;
use model::explain::{Dump, DumpWord};
use model::fault::Side;
use model::logged::LoggedDump;
use model::symptom::Completion;

/// The low bits of an mthca request's offset hold its size, in units of 16 bytes.
const MTHCA_SIZE_MASK: u32 = 0x3f;

/// Gives `None` if the dump holds no error completion.
pub(super) fn annotate(dump: &LoggedDump, file: &str) -> Option<Dump> {
    let (family, decoded) = (dump.entry.family, dump.entry.decode()?);
    let (bytes, adapter, driver) = match family {
        AdapterFamily::Mthca => (32, "InfiniHost", "mthca"),
        AdapterFamily::Mlx4 => (32, "ConnectX to ConnectX-3", "mlx4"),
        AdapterFamily::Mlx5 => (64, "Connect-IB, ConnectX-4 or later", "mlx5"),
    };
    let mut what =
        format!("a {bytes}-byte error completion from a Mellanox {adapter} adapter ({driver})");
    if !dump.by.is_empty() {
        what += &format!(", printed by {}", dump.by);
    }
    if decoded.status == status::FLUSH {
        what += ". It is only a flush: the queue pair had failed already";
    }
    let words = dump.entry.words.iter().enumerate().filter_map(|(index, &word)| {
        let meaning = meaning(family, index, word?, &decoded);
        Some(DumpWord { offset: index as u8 * 4, value: word?, meaning })
    });
    Some(Dump { file: file.to_owned(), line: dump.place.line, what, words: words.collect() })
}

/// Describes the word at `index`. Gives `None` for a reserved word.
fn meaning(family: AdapterFamily, index: usize, word: u32, decoded: &Completion) -> Option<String> {
    let [first, second, third, last] = word.to_be_bytes();
    let syndrome = |byte: u8| format!("{byte:02x}: {}", status::title(decoded.status));
    let vendor = |byte: u8| format!("{byte:02x}: {}", vendor::title(byte.into()));
    let queue = |byte: u8| match decoded.side {
        Some(Side::Recv) => format!("{byte:02x}: an error on the receive queue"),
        _ => format!("{byte:02x}: an error on the send queue"),
    };
    let qpn = format!("queue pair {:#x}", word & 0xff_ffff);
    let parts = match (family, index) {
        (AdapterFamily::Mthca | AdapterFamily::Mlx4, 0) => vec![qpn],
        (AdapterFamily::Mthca, 4) => vec![syndrome(first), vendor(second)],
        (AdapterFamily::Mthca, 6) => vec![format!(
            "the request lies at offset {:#x} of the queue pair's buffer, and takes {} bytes",
            word & !MTHCA_SIZE_MASK,
            (word & MTHCA_SIZE_MASK) * 16
        )],
        (AdapterFamily::Mthca, 7) => vec![queue(first)],
        (AdapterFamily::Mlx4, 6) => {
            vec![format!("request number {}", word >> 16), vendor(third), syndrome(last)]
        }
        (AdapterFamily::Mlx4, 7) => vec![queue(last)],
        (AdapterFamily::Mlx5, 8) if word != 0 => {
            vec![format!("shared receive queue or user index {:#x}", word & 0xff_ffff)]
        }
        (AdapterFamily::Mlx5, 13) => {
            let hardware = (first != 0).then(|| format!("{first:02x}: hardware syndrome"));
            hardware.into_iter().chain([vendor(third), syndrome(last)]).collect()
        }
        (AdapterFamily::Mlx5, 14) => {
            let request = decoded.operation.map(|name| format!("{first:02x}: {name}"));
            request.into_iter().chain([qpn]).collect()
        }
        (AdapterFamily::Mlx5, 15) => vec![format!("request number {}", word >> 16), queue(last)],
        _ => return None,
    };
    Some(parts.join("; "))
}
