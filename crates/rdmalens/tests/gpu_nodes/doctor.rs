//! What `doctor` says of each kind of node.

use crate::harness::on;

#[test]
fn acs_between_a_rail_and_its_gpu_is_a_warning() {
    let run = on("acs-on", "rdmalens doctor --json");
    assert_eq!(run.status, 0, "{run}");
    assert!(run.alarms().iter().any(|it| it["cause"] == "gpu-direct"), "{run}");
}
