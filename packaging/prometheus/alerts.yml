# Alerts on the metrics of `rdmalens watch`. To test them: promtool test rules alerts-test.yml
#
# watch has the thresholds, and holds a finding after it was last seen. So `for` need only outlast
# the links that are still coming up after a boot.
groups:
  - name: rdmalens
    rules:
      - alert: RdmaNodeUnhealthy
        # The finding's own severity may be a warning, and the alert's takes its place.
        expr: max without (rule, severity, unhealthy) (rdmalens_finding{unhealthy="true"})
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.instance }} is unfit for jobs: {{ $labels.cause }}
            {{- if $labels.device }} on {{ $labels.device }} port {{ $labels.port }}{{ end }}
          description: The log of rdmalens watch on that node has the evidence and the next steps.

      - alert: RdmaNodeWarning
        expr: >-
          max without (rule, severity, unhealthy)
          (rdmalens_finding{unhealthy="false", severity!="info", peer=""})
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} has a warning: {{ $labels.cause }}
            {{- if $labels.device }} on {{ $labels.device }} port {{ $labels.port }}{{ end }}
          description: The log of rdmalens watch on that node has the evidence and the next steps.

      - alert: RdmaPeerFailing
        # Every node that probes a broken peer reports it, and that should be one alert.
        expr: >-
          count by (job, peer, cause)
          (max by (job, instance, peer, cause) (rdmalens_finding{peer!="", severity!="info"}))
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "Probes of {{ $labels.peer }} fail from {{ $value }} of the nodes: {{ $labels.cause }}"
          description: The labels of rdmalens_finding for that peer name the nodes and the rails.

      - alert: RdmaWatchDown
        # This is the only rule that depends on the name of the scrape job.
        expr: up{job="rdmalens"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "rdmalens watch on {{ $labels.instance }} does not answer"
          description: No other alert can report a fault on that node.

      - alert: RdmaWatchStale
        # Comparing the timestamp with time() would fire for a node whose clock is behind. The
        # second half leaves a watch that is gone to the rule above.
        expr: >-
          changes(rdmalens_last_sample_timestamp_seconds[3m]) == 0
          and rdmalens_last_sample_timestamp_seconds
        # After a start there is one scrape, and so no change, until the second.
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "rdmalens watch on {{ $labels.instance }} has stopped sampling"
          description: Its metrics are old. An adapter may have stopped answering, so see dmesg there.
