//! Synthetic answers, laid out as drivers/infiniband/core/nldev.c lays them out.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::netlink::attribute;

fn numbers(list: &[(u16, u32)]) -> Vec<u8> {
    list.iter().flat_map(|(kind, value)| attribute(*kind, &value.to_ne_bytes())).collect()
}

fn table(kind: u16, entries: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let entries: Vec<u8> = entries.into_iter().flat_map(|it| attribute(kind + 1, &it)).collect();
    attribute(kind, &entries)
}

/// Process 10 has queue pairs 1 and 2, the second made by its thread 11. Process 20 has queue pair 3.
fn two_processes() -> DeviceTotals {
    let entry = |(qpn, pid)| numbers(&[(QUEUE_PAIR_NUMBER, qpn), (TYPE, 2), (PID, pid)]);
    let mut totals =
        DeviceTotals { threads: [(10, 10), (11, 10), (20, 20)].into(), ..Default::default() };
    totals.add_queue_pairs(&table(QUEUE_PAIRS, [(1, 10), (2, 11), (3, 20)].map(entry)));
    totals
}

fn counter_set(id: u32, queue_pairs: &[u32], names: [&str; 2]) -> Vec<u8> {
    let counter = |(name, value): (&str, u64)| {
        let name = attribute(COUNTER_NAME, format!("{name}\0").as_bytes());
        [name, attribute(COUNTER_VALUE, &value.to_ne_bytes())].concat()
    };
    let bound =
        table(QUEUE_PAIRS, queue_pairs.iter().map(|&it| numbers(&[(QUEUE_PAIR_NUMBER, it)])));
    let counters = table(COUNTERS, names.into_iter().zip([700, 900]).map(counter));
    table(COUNTER_SETS, [[numbers(&[(COUNTER_SET_ID, id)]), bound, counters].concat()])
}

#[test]
fn a_counter_set_belongs_to_a_process_only_if_it_counts_bytes_and_nobody_elses() {
    let bytes = ["rdma_tx_bytes", "rdma_rx_bytes"];
    let counted = |set: Vec<u8>| {
        let mut totals = two_processes();
        totals.add_counter_sets(&set);
        totals
            .owners
            .into_values()
            .map(|it| (it.counted_queue_pairs, it.counter_sets))
            .collect::<Vec<_>>()
    };
    let own = vec![CounterSet { id: 4, bytes: [700, 900] }];
    assert_eq!(counted(counter_set(4, &[1, 2], bytes)), [(2, own), (0, vec![])]);
    for set in [
        counter_set(4, &[1, 2, 3], bytes),
        counter_set(4, &[1, 99], bytes),
        counter_set(4, &[1, 2], ["rx_write_requests", "out_of_buffer"]),
    ] {
        assert_eq!(counted(set), [(0, vec![]), (0, vec![])]);
    }
}

#[test]
fn a_thread_belongs_to_its_process() {
    let own = || process_of(rustix::thread::gettid().as_raw_nonzero().get() as u32);
    assert_eq!(std::thread::spawn(own).join().unwrap(), Some(std::process::id()));
}

#[test]
fn a_region_over_all_memory_is_not_counted() {
    let entry = |bytes: u64| {
        [numbers(&[(PID, 10)]), attribute(REGION_LENGTH, &bytes.to_ne_bytes())].concat()
    };
    let mut totals = two_processes();
    totals.add_regions(&table(REGIONS, [4096, u64::MAX, 8192].map(entry)));
    assert_eq!(totals.owners[&Owner::Process(10)].registered_bytes, 12_288);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_damaged_answer_adds_no_more_than_it_could_hold(at in 0..160usize, byte: u8, more: Vec<u8>) {
        let mut body = counter_set(4, &[1, 2], ["rdma_tx_bytes", "rdma_rx_bytes"]);
        body.extend([QUEUE_PAIRS, REGIONS, CONNECTIONS].map(|it| table(it, [more.clone()])).concat());
        let at = at % body.len();
        body[at] = byte;
        let mut totals = two_processes();
        totals.add_queue_pairs(&body);
        totals.add_regions(&body);
        totals.add_connections(&body);
        totals.add_counter_sets(&body);
        prop_assert!(totals.owners.values().map(|it| it.queue_pairs).sum::<u64>() <= 3 + body.len() as u64 / 4);
    }
}
