//! Results with synthetic figures, for limits and comparisons to judge.

use serde_json::{Value, json};

use crate::results::sample;

/// Returns a real result with synthetic figures: 10 us, 80 Gb/s on a 100 Gb/s link, and 1,000
/// connections/s.
pub fn steady() -> Value {
    let mut result = sample("check-parts");
    let ns = json!({"count": 9999, "min": 9000, "mean": 1e5, "p50": 10_000, "p90": 10_100, "p99": 20_000, "p999": 21_000, "max": 30_000, "stdev": 1.0});
    result["latency"][0]["round_trip_ns"] = ns.clone();
    result["connect"]["alone"]["ns"] = ns;
    result["connect"]["established"] = json!(10_000);
    result["connect"]["per_second"] = json!(1000.0);
    let interval =
        json!({"start_ns": 0, "ns": 1, "bits_per_second": 8e10, "messages_per_second": 1e6});
    for (field, value) in [
        ("bits_per_second", json!(8e10)),
        ("messages_per_second", json!(1e6)),
        ("link_share", json!(0.8)),
        ("intervals", json!(vec![interval; 10])),
    ] {
        result["bandwidth"][0][field] = value;
    }
    result
}

pub fn edited(mut result: Value, edits: &[(&str, Value)]) -> Value {
    edits.iter().for_each(|(place, value)| *result.pointer_mut(place).unwrap() = value.clone());
    result
}

/// Returns `steady` with this many lost requests, in addition to the 9,999 that were answered.
pub fn losing(requests: u64) -> Value {
    edited(steady(), &[("/latency/0/lost", json!(requests))])
}

/// Returns the result of a run with a limit, which fell back to TCP because the port was down.
pub fn fallen_back() -> Value {
    let mut result = steady();
    for rows in ["latency", "bandwidth"] {
        result[rows].as_array_mut().unwrap().remove(0);
    }
    result["tcp_fallback"] = json!(true);
    let finding = json!({"cause": "no-rdma-device", "severity": "error", "confidence": "certain", "summary": "This run uses TCP, not RDMA", "evidence": [], "next_steps": []});
    edited(
        result,
        &[("/via", json!("tcp")), ("/ok", json!(false)), ("/findings", json!([finding]))],
    )
}

/// Returns the figures of `steady` on each of `count` rails of 100 Gb/s, named rxe0, rxe1 and so
/// on.
pub fn rails(count: usize) -> Value {
    let (one, mut result) = (steady(), steady());
    for list in ["hosts", "latency", "bandwidth", "rails", "other_connects"] {
        result[list] = json!([]);
    }
    for rail in 0..count {
        let port = json!(format!("rxe{rail}:1"));
        let mut add = |list: &str, mut item: Value, edits: &[(&str, &Value)]| {
            edits.iter().for_each(|(field, value)| item[*field] = (*value).clone());
            result[list].as_array_mut().unwrap().push(item);
        };
        let ends = [("device", &port), ("peer_device", &port)];
        for host in one["hosts"].as_array().unwrap() {
            let (name, rate) = (json!(format!("rxe{rail}")), json!(100_000_000_000u64));
            add("hosts", host.clone(), &[("device", &name), ("link_bits_per_second", &rate)]);
        }
        add("latency", one["latency"][0].clone(), &ends);
        add(
            "bandwidth",
            one["bandwidth"][0].clone(),
            &[ends[0], ends[1], ("link_share", &Value::Null)],
        );
        add("rails", json!({"name": port, "state": "ok"}), &ends);
        add("other_connects", one["connect"].clone(), &ends);
    }
    result["connect"] = result["other_connects"].as_array_mut().unwrap().remove(0);
    result
}

/// Marks the last rail as down. It adds no error, as for a port that may never have had a cable.
pub fn with_last_rail_down(mut result: Value) -> Value {
    for list in ["hosts", "hosts", "latency", "bandwidth", "other_connects"] {
        result[list].as_array_mut().unwrap().pop();
    }
    let rail = result["rails"].as_array_mut().unwrap().last_mut().unwrap();
    (rail["state"], rail["why"]) = (json!("down"), json!("is down on node2"));
    result
}

/// Returns a cluster result with all pairs on two 100 Gb/s rails. Each pair has 3 us, and 95 Gb/s
/// each way.
pub fn cluster(nodes: usize) -> Value {
    let name = |node: usize| format!("node{}", node + 1);
    let node = |node| json!({"name": name(node), "ok": true, "state": "up", "counters": {}});
    let mut pairs = Vec::new();
    for rail in ["mlx5_0:1", "mlx5_1:1"] {
        for (from, to) in (0..nodes).flat_map(|from| (from + 1..nodes).map(move |to| (from, to))) {
            pairs.push(json!({
                "from": name(from), "to": name(to), "ok": true, "round": 1, "rail": rail,
                "round_trip_ns": 3000, "p99_ns": 5000, "bits_per_second": 9.5e10, "reverse_bits_per_second": 9.5e10,
                "message_bytes": 65536, "link_bits_per_second": 100_000_000_000u64,
            }));
        }
    }
    edited(
        sample("cluster"),
        &[
            ("/ok", json!(true)),
            ("/findings", json!([])),
            ("/cluster/remark", json!(null)),
            ("/cluster/bad_nodes", json!("")),
            ("/cluster/accusations", json!([])),
            ("/cluster/retests", json!([])),
            ("/cluster/nodes", (0..nodes).map(node).collect()),
            ("/cluster/pairs", json!(pairs)),
        ],
    )
}
