# Prometheus rules. They expect the scrape job to be named inhouse.
groups:
  - name: inhouse
    rules:
      - alert: InhouseDown
        expr: up{job="inhouse"} == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.instance }} does not answer." }
      - alert: InhouseEngineStalled
        expr: inhouse_batch_size > 0 and rate(inhouse_steps_total[5m]) == 0
        for: 2m
        labels: { severity: critical }
        annotations: { summary: "{{ $labels.model }} has requests and takes no steps. Restart the server." }
      - alert: InhouseErrors
        expr: sum(rate(inhouse_requests_total{status=~"5..",route!="/health"}[5m])) / sum(rate(inhouse_requests_total{route!~"/health|/metrics"}[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations: { summary: "Over 5% of requests fail. The log has each one's error code." }
      - alert: InhouseGenerationFails
        expr: increase(inhouse_generation_failures_total[10m]) > 3
        labels: { severity: warning }
        annotations: { summary: "Requests to {{ $labels.model }} fail after they are accepted." }
      - alert: InhouseLoadFailed
        expr: increase(inhouse_load_failures_total{kind="model"}[10m]) > 0
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.name }} did not load. The log says why." }
      - alert: InhouseQueueLong
        expr: histogram_quantile(0.95, sum by (le, model) (rate(inhouse_queue_seconds_bucket[5m]))) > 10
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "Requests wait over 10 s for {{ $labels.model }}. Add cores or a replica." }
      - alert: InhouseKvPoolTight
        expr: rate(inhouse_preemptions_total[10m]) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations: { summary: "{{ $labels.model }} keeps recomputing sequences. Raise kv_memory." }
