//! `fabric` on nodes whose fabric cannot be read. The synthetic nodes have no umad devices.

use crate::harness::*;

#[test]
fn each_kind_of_node_is_told_why_not() {
    for (scenario, cause, words) in [
        ("healthy", "device-access", "The umad device of mlx5_0"),
        ("routed-roce", "unsupported", "Only an InfiniBand fabric"),
        ("efa", "unsupported", "Only an InfiniBand fabric"),
    ] {
        assert_failed(&on(scenario, "rdmalens fabric --json").report(), cause, words);
    }
}
