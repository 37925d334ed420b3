//! Error completions as Mellanox adapters write them, which libraries and drivers print in hex.
//!
//! Every word is big-endian, so the printed digits are the bytes in order.

use crate::codes::status;
use crate::fault::Side;
use crate::symptom::Completion;

/// The drivers whose adapters each have their own layout of a completion.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AdapterFamily {
    /// InfiniHost, with entries of 32 bytes.
    Mthca,
    /// ConnectX to ConnectX-3, with entries of 32 bytes.
    Mlx4,
    /// Connect-IB, ConnectX-4 and later, with entries of 64 bytes.
    Mlx5,
}

/// An entry of a completion queue, as far as a log kept it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CompletionEntry {
    /// The layout of the words.
    pub family: AdapterFamily,
    /// The words by their place in the entry. Those that the log lost are `None`.
    pub words: [Option<u32>; 16],
}

const MLX5_SEND_ERROR: u8 = 13;
const MLX5_RECEIVE_ERROR: u8 = 14;
const MLX4_ERROR: u8 = 0x1e;

/// Names the opcode of an mlx5 send request.
fn operation(opcode: u8) -> Option<&'static str> {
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

/// Reads the queue from the last byte of an mlx4 entry, which libmlx4 also prints as `opcode`.
/// Gives `None` if the entry is no error.
pub fn mlx4_side(byte: u8) -> Option<Side> {
    (byte & 0x1f == MLX4_ERROR).then_some(if byte & 0x40 != 0 { Side::Send } else { Side::Recv })
}

impl CompletionEntry {
    /// Makes an entry of 32 bytes. The kernel drivers mthca and mlx4 print the same line, so the
    /// last word decides the family.
    pub fn of_eight(eight: [u32; 8]) -> Self {
        let family =
            if eight[7] >> 24 >= 0xfe { AdapterFamily::Mthca } else { AdapterFamily::Mlx4 };
        Self { family, words: std::array::from_fn(|index| eight.get(index).copied()) }
    }

    fn byte(&self, offset: usize) -> Option<u8> {
        Some(self.words[offset / 4]?.to_be_bytes()[offset % 4])
    }

    /// Gives `None` if the entry is no error completion.
    pub fn decode(&self) -> Option<Completion> {
        let (qpn_word, syndrome, vendor_err) = match self.family {
            AdapterFamily::Mthca => (0, 16, 17),
            AdapterFamily::Mlx4 => (0, 27, 26),
            AdapterFamily::Mlx5 => (14, 55, 54),
        };
        let side = match self.family {
            AdapterFamily::Mthca => match self.byte(28) {
                Some(0xfe) => Some(Side::Recv),
                Some(0xff) => Some(Side::Send),
                Some(_) => return None,
                None => None,
            },
            AdapterFamily::Mlx4 => Some(mlx4_side(self.byte(31)?)?),
            AdapterFamily::Mlx5 => match self.byte(63)? >> 4 {
                MLX5_SEND_ERROR => Some(Side::Send),
                MLX5_RECEIVE_ERROR => Some(Side::Recv),
                _ => return None,
            },
        };
        let is_mlx5 = self.family == AdapterFamily::Mlx5;
        Some(Completion {
            status: status::of_syndrome(self.byte(syndrome)?)?,
            vendor_err: self.byte(vendor_err).map(u32::from),
            qpn: self.words[qpn_word].map(|word| word & 0xff_ffff),
            side,
            hardware_syndrome: self.byte(52).filter(|&byte| is_mlx5 && byte != 0),
            operation: self.byte(56).filter(|_| side == Some(Side::Send)).and_then(operation),
        })
    }
}
