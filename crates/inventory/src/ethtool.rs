//! Asks an Ethernet driver about pause frames, as `ethtool -a` and `ethtool -S` do.

use std::os::fd::AsRawFd;

use model::machine::Counters;

// From linux/ethtool.h.
const GPAUSEPARAM: u32 = 0x12;
const GSTRINGS: u32 = 0x1b;
const GSTATS: u32 = 0x1d;
const GSSET_INFO: u32 = 0x37;
const STATS_SET: u32 = 1;
const NAME_WORDS: usize = 8;

/// Whether the interface sends or obeys the pause frames that stop all priorities at once.
pub fn uses_pause_frames(interface: &str) -> Option<bool> {
    // The first word only says whether they are negotiated. The others are for the two directions.
    Some(ask(interface, &[GPAUSEPARAM], 3)?[1..] != [0, 0])
}

/// The driver's own counters, by name. No file in sysfs counts pause frames.
pub fn statistics(interface: &str) -> Option<Counters> {
    // The request has a 64-bit mask of the sets that we ask about. The answer adds their sizes.
    let mask = (1u64 << STATS_SET).to_ne_bytes();
    let mask = mask.as_chunks().0.iter().copied().map(u32::from_ne_bytes);
    let header: Vec<u32> = [GSSET_INFO, 0].into_iter().chain(mask).collect();
    let count = ask(interface, &header, 1)?[0];
    // Older kernels write all the counters that the driver has, whatever count we pass. That number
    // changes with the number of queues, so we leave room for far more.
    let room = count as usize + (1 << 16);
    let names = ask(interface, &[GSTRINGS, STATS_SET, count], room * NAME_WORDS)?;
    let values = ask(interface, &[GSTATS, count], room * 2)?;
    let bytes =
        |words: &[u32]| words.iter().flat_map(|word| word.to_ne_bytes()).collect::<Vec<u8>>();
    let pairs = names.chunks(NAME_WORDS).zip(values.chunks(2)).take(count as usize);
    let counter = |(name, value)| {
        let name = String::from_utf8_lossy(&bytes(name)).trim_end_matches('\0').to_owned();
        Some((name, u64::from_ne_bytes(bytes(value).try_into().ok()?)))
    };
    pairs.map(counter).collect()
}

/// Sends a command's `header`, and returns the `words` after it, which the kernel has filled in.
fn ask(interface: &str, header: &[u32], words: usize) -> Option<Vec<u32>> {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).ok()?;
    let mut buffer = vec![0u32; header.len() + words];
    buffer[..header.len()].copy_from_slice(header);
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: buffer.as_mut_ptr().cast() },
    };
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(interface.bytes()) {
        *place = byte as libc::c_char;
    }
    // SAFETY: the name is terminated, and the buffer has room for all that the kernel writes.
    let returned =
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) };
    if returned != 0 {
        let error = std::io::Error::last_os_error();
        let what = if header[0] == GPAUSEPARAM { "pause settings" } else { "statistics" };
        log::debug!("ethtool cannot read the {what} of {interface}: {error}");
    }
    (returned == 0).then(|| buffer.split_off(header.len()))
}
