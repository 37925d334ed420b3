//! `profile` on Soft-RoCE. This is a separate target, because `cargo xtask test --long` runs it on
//! both kernels.

#[path = "../lab/harness.rs"]
#[allow(dead_code)]
mod harness;
mod planted;
mod stock;

use lab::Lab;
use serde_json::Value;

/// Runs `start`, which ends in `rdmalens profile`, on node 1.
fn profile(lab: &Lab, start: &str, rest: &str) -> Value {
    let command =
        format!("rm -f /tmp/p.json; {start} --save /tmp/p.json {rest} >&2 && cat /tmp/p.json");
    lab.node(1).run_within(&command, 3 * lab::DEFAULT_LIMIT).success().json()
}

/// Sums these kinds of time in the layer `name`, or in all layers if `name` is empty.
fn time(layers: &Value, name: &str, kinds: &[&str]) -> f64 {
    let layers =
        layers.as_array().unwrap().iter().filter(|it| name.is_empty() || it["name"] == name);
    layers
        .flat_map(|it| kinds.iter().map(move |kind| it[format!("{kind}_ns")].as_f64().unwrap()))
        .sum()
}
