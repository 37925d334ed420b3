//! `watch` under the real Prometheus and promtool, with the alert rules and the dashboard that we ship.

use serde_json::Value;

use crate::harness::{WATCHING, on};

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging");

#[test]
fn promtool_passes_the_alert_rules_tests() {
    let mut promtool = std::process::Command::new("promtool");
    promtool
        .args(["test", "rules", "alerts-test.yml"])
        .current_dir(format!("{PACKAGING}/prometheus"));
    let output = promtool.output().expect("promtool is in Debian's package prometheus");
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn prometheus_scrapes_it_and_the_alerts_and_the_dashboard_use_only_metrics_that_it_has() {
    let script = r#"
        cd $FAKE_CONNECTX
        hostile=$(printf 'a"b\\c\033[2J\n}')
        cp -a $PORTS/mlx5_2 "$PORTS/$hostile"
        echo 65535 > $PORTS/mlx5_1/ports/1/counters/symbol_error
        echo 1000 > $PORTS/mlx5_0/ports/1/counters/port_xmit_data
        watch --peers 127.0.0.2 --expect-ports 9
        await 'get /metrics | grep -q ^rdmalens_probe_round_trip'
        get /metrics | sed '$d' > metrics
        promtool check metrics < metrics
        cat > prometheus.yml <<END
scrape_configs:
  - {job_name: rdmalens, scrape_interval: 200ms, static_configs: [{targets: ["127.0.0.1:18521"]}]}
END
        prometheus --config.file prometheus.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:9090 2> prometheus.log &
        OTHERS=$!
        query() { curl --silent --noproxy '*' --data-urlencode "query=$1" http://127.0.0.1:9090/api/v1/query; }
        await 'query "up == 1" | grep -q value'
        query '{__name__=~"rdmalens_.*"}'"#;
    let run = on("dead-rail --rails 2", &format!("{WATCHING}{script}"));
    assert_eq!(run.status, 0, "{run}");
    let report = run.report();
    let series = report["data"]["result"].as_array().unwrap();
    let value = |name: &str, device: Option<&str>| {
        let is_wanted = |it: &&Value| {
            it["metric"]["__name__"] == name && it["metric"]["device"].as_str() == device
        };
        series.iter().find(is_wanted).map(|it| it["value"][1].as_str().unwrap())
    };
    assert_eq!(value("rdmalens_healthy", None), Some("0"));
    assert_eq!(value("rdmalens_port_sent_bytes_total", Some("mlx5_0")), Some("4000"));
    assert_eq!(value("rdmalens_port_stuck", Some("mlx5_1")), Some("1"));
    assert_eq!(value("rdmalens_port_up", Some(r#"a"b\c\u{1b}[2J\n}"#)), Some("0"));

    let read = |file| std::fs::read_to_string(format!("{PACKAGING}/{file}")).unwrap();
    let text = read("grafana/dashboard.json") + &read("prometheus/alerts.yml");
    assert!(text.contains("rdmalens_finding"));
    for name in text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|it| it.starts_with("rdmalens_"))
    {
        assert!(series.iter().any(|it| it["metric"]["__name__"] == name), "there is no {name}");
    }
}
