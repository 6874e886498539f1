# Example rules for Prometheus. docs/traces.md explains the metrics.
groups:
  - name: jprof
    rules:
      # A series begins with the first slow request of its kind, which `increase` would not see. So in
      # these two rules, a series that has begun in the last five minutes counts whole.
      - record: jprof:slow_requests:increase5m
        expr: |
          sum by (service, route, cause) (
            (jprof_slow_requests_total unless last_over_time(jprof_slow_requests_total[1h] offset 5m))
            or increase(jprof_slow_requests_total[5m])
          )
      - record: jprof:lost_seconds:increase5m
        expr: |
          sum by (service, route, cause) (
            (jprof_slow_request_lost_seconds_total unless last_over_time(jprof_slow_request_lost_seconds_total[1h] offset 5m))
            or increase(jprof_slow_request_lost_seconds_total[5m])
          )

      - alert: JavaRequestsLoseTime
        expr: sum by (service, cause) (jprof:lost_seconds:increase5m) > 60
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "Requests of {{ $labels.service }} have lost {{ $value | humanizeDuration }} in five minutes, to the cause {{ $labels.cause }}."
          description: "To find the culprit, search the service's traces for the span `jprof {{ $labels.cause }}`."
      - alert: JprofLosesExplanations
        expr: sum by (job, instance) (increase(jprof_explanations_total{result=~"dropped|refused"}[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Spans of the agent on {{ $labels.instance }} do not reach the trace store."
          description: "The agent's log says why."
