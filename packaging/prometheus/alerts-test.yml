# promtool test rules alerts-test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: each finding raises one kind of alert, until it clears
    interval: 1m
    input_series:
      - series: rdmalens_finding{job="rdmalens",instance="n1",device="mlx5_2",port="1",cause="link-down",rule="port.down",severity="warning",unhealthy="true"}
        values: 1x9 stale
      - series: rdmalens_finding{job="rdmalens",instance="n2",cause="no-rdma-device",rule="device.none",severity="error",unhealthy="true"}
        values: 1x9 stale
      - series: rdmalens_finding{job="rdmalens",instance="n3",device="mlx5_0",port="1",cause="packet-loss",rule="probe.loss",severity="warning",unhealthy="false"}
        values: 1x9 stale
      # Two nodes lose probes toward n9, one of them on two rails.
      - series: rdmalens_finding{job="rdmalens",instance="n4",device="mlx5_0",port="1",peer="n9",cause="packet-loss",rule="probe.loss",severity="warning",unhealthy="false"}
        values: 1x9 stale
      - series: rdmalens_finding{job="rdmalens",instance="n4",device="mlx5_1",port="1",peer="n9",cause="packet-loss",rule="probe.loss",severity="warning",unhealthy="false"}
        values: 1x9 stale
      - series: rdmalens_finding{job="rdmalens",instance="n5",device="mlx5_0",port="1",peer="n9",cause="packet-loss",rule="probe.loss",severity="warning",unhealthy="false"}
        values: 1x9 stale
      # A spare port that is down raises nothing.
      - series: rdmalens_finding{job="rdmalens",instance="n6",device="mlx5_4",port="1",cause="link-down",rule="port.down",severity="info",unhealthy="false"}
        values: 1x15
      # Nor does a link that comes up just after a boot.
      - series: rdmalens_finding{job="rdmalens",instance="n7",device="mlx5_0",port="1",cause="link-down",rule="port.down",severity="warning",unhealthy="true"}
        values: _ _ 1 stale
    alert_rule_test:
      - eval_time: 2m
        alertname: RdmaNodeUnhealthy
        exp_alerts:
          - exp_labels: {job: rdmalens, instance: n1, device: mlx5_2, port: "1", cause: link-down, severity: critical}
            exp_annotations:
              summary: "n1 is unfit for jobs: link-down on mlx5_2 port 1"
              description: &see-log The log of rdmalens watch on that node has the evidence and the next steps.
          - exp_labels: {job: rdmalens, instance: n2, cause: no-rdma-device, severity: critical}
            exp_annotations:
              summary: "n2 is unfit for jobs: no-rdma-device"
              description: *see-log
      - eval_time: 2m
        alertname: RdmaNodeWarning
        exp_alerts:
          - exp_labels: {job: rdmalens, instance: n3, device: mlx5_0, port: "1", cause: packet-loss, severity: warning}
            exp_annotations:
              summary: "n3 has a warning: packet-loss on mlx5_0 port 1"
              description: *see-log
      - eval_time: 2m
        alertname: RdmaPeerFailing
        exp_alerts:
          - exp_labels: {job: rdmalens, peer: n9, cause: packet-loss, severity: warning}
            exp_annotations:
              summary: "Probes of n9 fail from 2 of the nodes: packet-loss"
              description: The labels of rdmalens_finding for that peer name the nodes and the rails.
      - {eval_time: 10m, alertname: RdmaNodeUnhealthy, exp_alerts: []}
      - {eval_time: 10m, alertname: RdmaNodeWarning, exp_alerts: []}
      - {eval_time: 10m, alertname: RdmaPeerFailing, exp_alerts: []}

  - name: a watch that stays down is reported, but not a restart or another job
    interval: 1m
    input_series:
      - series: up{job="rdmalens",instance="n1"}
        values: 1 0x10
      - series: up{job="rdmalens",instance="n2"}
        values: 1 1 1 1 1 0 0 1x4
      - series: up{job="other",instance="n3"}
        values: 0x11
    alert_rule_test:
      - {eval_time: 5m, alertname: RdmaWatchDown, exp_alerts: []}
      - eval_time: 6m
        alertname: RdmaWatchDown
        exp_alerts:
          - exp_labels: {job: rdmalens, instance: n1, severity: warning}
            exp_annotations:
              summary: rdmalens watch on n1 does not answer
              description: No other alert can report a fault on that node.

  - name: a watch that stops sampling is reported, but not a wrong clock, a start or an end
    interval: 1m
    input_series:
      - series: rdmalens_last_sample_timestamp_seconds{job="rdmalens",instance="n1"}
        values: 0 60 120x10
      - series: rdmalens_last_sample_timestamp_seconds{job="rdmalens",instance="n2"}
        values: -3600+60x12
      - series: rdmalens_last_sample_timestamp_seconds{job="rdmalens",instance="n3"}
        values: _x8 480+60x4
      - series: rdmalens_last_sample_timestamp_seconds{job="rdmalens",instance="n4"}
        values: _x6 360 stale
    alert_rule_test:
      - {eval_time: 4m, alertname: RdmaWatchStale, exp_alerts: []}
      - eval_time: 8m
        alertname: RdmaWatchStale
        exp_alerts:
          - exp_labels: {job: rdmalens, instance: n1, severity: warning}
            exp_annotations:
              summary: rdmalens watch on n1 has stopped sampling
              description: Its metrics are old. An adapter may have stopped answering, so see dmesg there.
