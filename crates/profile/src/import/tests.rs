//! Synthetic files. The lab's tests import perf's own.

use std::io::{Cursor, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Imported, read};
use crate::request::ProfileSettings;

const SCRIPT: &str = "\
# captured on a made-up machine
my solver 41/42 [003] 10.000000:    2000000 cpu-clock:pppH: 
\t    7f0000001000 0x1000 (/usr/lib/libmlx5.so.1.22.44.0)
\t          401000 ns::step(int, (anonymous namespace)::x)+0x10 (/opt/solver (deleted))

kworker/3:1 77 [003] 10.500000:    2000000 cpu-clock:pppH: 
\tffffffffc0001000 create_qp+0x10 (/lib/modules/6.1.0/kernel/mlx5_ib.ko.xz)
\tffffffff81001000 kthread+0xd0 ([kernel.kallsyms])

swapper     0 [000] 11.000000:    2000000 cpu-clock:pppH: 
\tffffffff81002000 do_idle+0x1 ([kernel.kallsyms])
";

fn import(bytes: &[u8]) -> std::io::Result<Imported> {
    read("a", Cursor::new(bytes), ProfileSettings { sample_ns: 1000, ..Default::default() })
}

fn layers(bytes: &[u8]) -> Vec<String> {
    let layers = import(bytes).unwrap().part.layers.into_iter();
    layers.map(|it| format!("{} {} {} {}", it.name, it.cpu_ns, it.wait_ns, it.outside_ns)).collect()
}

#[test]
fn perf_script_however_it_was_saved() {
    let utf16: Vec<u8> =
        format!("\u{feff}{SCRIPT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let (crlf, spaces) = (SCRIPT.replace('\n', "\r\n"), SCRIPT.replace('\t', "        "));
    for bytes in [SCRIPT.as_bytes(), crlf.as_bytes(), spaces.as_bytes(), &utf16] {
        assert_eq!(layers(bytes), ["provider 2000000 0 0", "driver 0 0 2000000"]);
    }
    let cut = import(&SCRIPT.as_bytes()[..SCRIPT.len() - 9]).unwrap();
    assert_eq!((cut.part.layers.len(), cut.part.wall_ns), (3, 1_000_000_000));
    assert!(cut.cut_short.is_some());
}

#[test]
fn an_empty_file_and_coloured_json_are_named_as_such() {
    let error = |bytes: &[u8]| import(bytes).err().unwrap().to_string();
    assert_eq!(error(b""), "it is empty");
    assert!(error(b"\x1b[1;39m{\n  \x1b[34;1m\"meta\"").contains("colour codes"));
}

#[test]
fn folded_stacks_of_each_dialect() {
    let stacks = "app;main;libibverbs.so.1`ibv_reg_mr 3\nkworker;kthread_[k];rxe_requester_[k] 2\n\
                  app;main;ioctl;ib_uverbs_ioctl 5\nwait;main [app];ucma_get_event [rdma_ucm] 7\n";
    let known = ["libibverbs 3000 0 0", "uverbs 5000 7000 0", "driver 0 0 2000"];
    assert_eq!(layers(stacks.as_bytes()), known);
}

/// One event that samples only the instruction pointer and the process, and `count` samples of it.
fn perf_data(count: u64) -> Vec<u8> {
    let header =
        [u64::from_le_bytes(*b"PERFILE2"), 104, 80, 104, 80, 184, 24 * count, 0, 0, 0, 0, 0, 0];
    let event = [64 << 32 | 1, 0, 5000, 3, 0, 0, 0, 0, 0, 0];
    let samples = (0..count).flat_map(|_| [24 << 48 | 2 << 32 | 9, 0x1000, 7]);
    header.into_iter().chain(event).chain(samples).flat_map(u64::to_le_bytes).collect()
}

#[test]
fn perf_data_that_is_cut_short_gives_what_it_has() {
    let whole = perf_data(10);
    assert_eq!(layers(&whole), ["unknown 50000 0 0"]);
    let cut = import(&whole[..whole.len() - 30]).unwrap();
    assert_eq!((cut.part.samples, cut.cut_short.is_some()), (8, true));
}

#[test]
fn compressed_perf_data_is_refused_as_that_and_not_as_damaged_or_unknown() {
    let refusal = |bytes: &[u8]| import(bytes).err().unwrap().to_string();
    for kind in [81, 83] {
        let mut bytes = perf_data(10);
        bytes[232..240].copy_from_slice(&(24u64 << 48 | kind).to_le_bytes());
        let advice = "perf compressed it, with -z. Import its text: perf script -i FILE > perf.txt";
        assert_eq!(refusal(&bytes), advice);
    }
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(&perf_data(10)).unwrap();
    assert_eq!(refusal(&gzip.finish().unwrap()), "it is a compressed perf.data: unpack it first");
}

#[test]
fn a_mapping_with_an_overlong_build_id_is_a_lost_record() {
    let mut bytes = perf_data(4);
    bytes[184..192].copy_from_slice(&(72u64 << 48 | 0x4002 << 32 | 10).to_le_bytes());
    bytes[192 + 32] = 200;
    let part = import(&bytes).unwrap().part;
    assert_eq!((part.samples, part.lost_samples), (1, 1));
}

#[test]
fn a_processor_trace_is_skipped_unless_it_is_longer_than_the_file_holds() {
    for (length, samples, is_cut) in [(24, 7, false), (1 << 35, 2, true), (u64::MAX, 2, true)] {
        let mut bytes = perf_data(10);
        bytes[232..240].copy_from_slice(&(48u64 << 48 | 71).to_le_bytes());
        bytes[240..248].copy_from_slice(&u64::to_le_bytes(length));
        let read = import(&bytes).unwrap();
        assert_eq!((read.part.samples, read.cut_short.is_some()), (samples, is_cut));
    }
}

#[test]
fn a_stack_of_absurd_depth_is_a_lost_record() {
    let mut bytes = perf_data(1);
    // Each sample is then an address and a stack's depth.
    bytes[128] = 1 | 32;
    bytes[200..208].fill(0xff);
    assert!(import(&bytes).ok().is_none_or(|it| it.part.samples == 0));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_file_gives_layers_or_an_error(
        which in 0..3usize, edits in prop::collection::vec((any::<usize>(), any::<u8>()), 0..4), end in 0..600usize,
    ) {
        let mut bytes = [perf_data(9), SCRIPT.into(), "a;b [c];d`e 18446744073709551615\ncpu;f [g] 9\n".repeat(3).into()][which].clone();
        for (at, byte) in edits {
            let at = at % bytes.len();
            bytes[at] = byte;
        }
        bytes.truncate(end);
        prop_assert!(import(&bytes).ok().is_none_or(|it| !it.part.layers.is_empty()));
    }
}
