//! Error completions as Mellanox adapters write them. Every word is big-endian, so the printed
//! digits are the bytes in order.

use model::codes::{status, vendor};
use model::explain::DumpWord;
use model::fault::Side;
use model::symptom::Completion;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Mthca,
    Mlx4,
    Mlx5,
}

/// The words that a log kept, by their place in the entry.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Entry {
    pub family: Family,
    pub words: [Option<u32>; 16],
}

const MLX5_SEND_ERROR: u8 = 13;
const MLX5_RECEIVE_ERROR: u8 = 14;
const MLX4_ERROR: u8 = 0x1e;
/// Below an mthca request's offset lies its size, in units of 16 bytes.
const MTHCA_SIZE_MASK: u32 = 0x3f;

/// The opcode of an mlx5 send request.
pub(crate) fn operation(opcode: u8) -> Option<&'static str> {
    Some(match opcode {
        0x00 => "no-op",
        0x01 => "send with invalidate",
        0x08 => "RDMA write",
        0x09 => "RDMA write with immediate",
        0x0a => "send",
        0x0b => "send with immediate",
        0x0e => "segmentation offload",
        0x10 => "RDMA read",
        0x11 | 0x14 => "compare-and-swap",
        0x12 | 0x15 => "fetch-and-add",
        0x19 => "fast registration",
        0x1b => "local invalidate",
        0x1f => "configuration command",
        0x20 => "set PSV",
        0x25 => "memory key update (UMR)",
        0x28 => "tag matching",
        0x2c => "flow table access",
        0x2f => "memory-to-memory offload",
        _ => return None,
    })
}

/// From the last byte of an mlx4 entry, which its library also prints as `opcode`.
pub(crate) fn mlx4_side(byte: u8) -> Option<Side> {
    (byte & 0x1f == MLX4_ERROR).then_some(if byte & 0x40 != 0 { Side::Send } else { Side::Recv })
}

impl Entry {
    /// mthca's and mlx4's kernel drivers print their eight words alike, so the words must tell.
    pub fn of_eight(eight: &[u32]) -> Self {
        let family = if eight[7] >> 24 >= 0xfe { Family::Mthca } else { Family::Mlx4 };
        Self { family, words: std::array::from_fn(|index| eight.get(index).copied()) }
    }

    fn byte(&self, offset: usize) -> Option<u8> {
        Some(self.words[offset / 4]?.to_be_bytes()[offset % 4])
    }

    /// `None` if it is no error completion.
    pub fn decode(&self) -> Option<Completion> {
        let (qpn_word, syndrome, vendor_err) = match self.family {
            Family::Mthca => (0, 16, 17),
            Family::Mlx4 => (0, 27, 26),
            Family::Mlx5 => (14, 55, 54),
        };
        let side = match self.family {
            Family::Mthca => match self.byte(28) {
                Some(0xfe) => Some(Side::Recv),
                Some(0xff) => Some(Side::Send),
                Some(_) => return None,
                None => None,
            },
            Family::Mlx4 => Some(mlx4_side(self.byte(31)?)?),
            Family::Mlx5 => match self.byte(63)? >> 4 {
                MLX5_SEND_ERROR => Some(Side::Send),
                MLX5_RECEIVE_ERROR => Some(Side::Recv),
                _ => return None,
            },
        };
        let is_mlx5 = self.family == Family::Mlx5;
        Some(Completion {
            status: status::of_syndrome(self.byte(syndrome)?)?,
            vendor_err: self.byte(vendor_err).map(u32::from),
            qpn: self.words[qpn_word].map(|word| word & 0xff_ffff),
            side,
            hardware_syndrome: self.byte(52).filter(|&byte| is_mlx5 && byte != 0),
            operation: self.byte(56).filter(|_| side == Some(Side::Send)).and_then(operation),
        })
    }

    pub fn title(&self) -> &'static str {
        match self.family {
            Family::Mthca => {
                "a 32-byte error completion from a Mellanox InfiniHost adapter (mthca)"
            }
            Family::Mlx4 => {
                "a 32-byte error completion from a Mellanox ConnectX to ConnectX-3 adapter (mlx4)"
            }
            Family::Mlx5 => {
                "a 64-byte error completion from a Mellanox Connect-IB, ConnectX-4 or later adapter (mlx5)"
            }
        }
    }

    /// Word by word. `decoded` is what `decode` made of it.
    pub fn annotate(&self, decoded: &Completion) -> Vec<DumpWord> {
        let word = |(index, word): (usize, &Option<u32>)| {
            let meaning = self.meaning(index, (*word)?, decoded);
            Some(DumpWord { offset: index as u8 * 4, value: (*word)?, meaning })
        };
        self.words.iter().enumerate().filter_map(word).collect()
    }

    fn meaning(&self, index: usize, word: u32, decoded: &Completion) -> Option<String> {
        let [first, second, third, last] = word.to_be_bytes();
        let syndrome = |byte: u8| format!("{byte:02x}: {}", status::title(decoded.status));
        let vendor = |byte: u8| format!("{byte:02x}: {}", vendor::title(byte.into()));
        let queue = |byte: u8| match decoded.side {
            Some(Side::Recv) => format!("{byte:02x}: an error on the receive queue"),
            _ => format!("{byte:02x}: an error on the send queue"),
        };
        let qpn = format!("queue pair {:#x}", word & 0xff_ffff);
        let parts = match (self.family, index) {
            (Family::Mthca | Family::Mlx4, 0) => vec![qpn],
            (Family::Mthca, 4) => vec![syndrome(first), vendor(second)],
            (Family::Mthca, 6) => vec![format!(
                "the request lies at offset {:#x} of the queue pair's buffer, and takes {} bytes",
                word & !MTHCA_SIZE_MASK,
                (word & MTHCA_SIZE_MASK) * 16
            )],
            (Family::Mthca, 7) => vec![queue(first)],
            (Family::Mlx4, 6) => {
                vec![format!("request number {}", word >> 16), vendor(third), syndrome(last)]
            }
            (Family::Mlx4, 7) => vec![queue(last)],
            (Family::Mlx5, 8) if word != 0 => {
                vec![format!("shared receive queue or user index {:#x}", word & 0xff_ffff)]
            }
            (Family::Mlx5, 13) => {
                let hardware = (first != 0).then(|| format!("{first:02x}: hardware syndrome"));
                hardware.into_iter().chain([vendor(third), syndrome(last)]).collect()
            }
            (Family::Mlx5, 14) => {
                let request = decoded.operation.map(|name| format!("{first:02x}: {name}"));
                request.into_iter().chain([qpn]).collect()
            }
            (Family::Mlx5, 15) => vec![format!("request number {}", word >> 16), queue(last)],
            _ => return None,
        };
        Some(parts.join("; "))
    }
}
