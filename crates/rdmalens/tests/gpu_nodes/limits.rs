//! Limits and `compare` on results of several rails.

use crate::harness::*;

#[test]
fn a_rail_that_went_down_is_a_regression_and_misses_every_limit() {
    let script = |last: &str| {
        format!(
            r#"cd "$FAKE_CONNECTX"
            measure() {{ rdmalens latency 127.0.0.2 --device all --count 20 --save $1 >/dev/null; }}
            measure old.json
            for state in $(find . -path '*/mlx5_1/ports/1/state'); do echo '1: DOWN' >$state; done
            measure new.json || true
            rdmalens {last} --json"#
        )
    };
    for (command, cause) in [
        ("compare old.json new.json --max-regression 10%", "regression"),
        ("report new.json --max-latency 10s", "limit-not-met"),
    ] {
        let run = on("healthy --nodes 2 --rails 2", &script(command));
        let names_it = |it: &serde_json::Value| {
            let summary = it["summary"].as_str().unwrap();
            it["cause"] == cause
                && summary.contains("mlx5_1:1")
                && summary.contains("down on node1")
        };
        assert!(run.status == 1 && run.alarms().iter().any(names_it), "{run}");
    }
}
