# docs/operating.md says what each means, and what to do.
groups:
  - name: inferbus
    rules:
      - alert: InferbusLag
        # More is waiting than was served in the last five minutes.
        expr: >-
          sum by (model, stage) (inferbus_lag) > 100
          and sum by (model, stage) (inferbus_lag) > sum by (model, stage) (increase(inferbus_outcomes_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.model }}/{{ $labels.stage }} is over five minutes behind"}
      - alert: InferbusErrors
        expr: >-
          sum by (model, stage) (rate(inferbus_outcomes_total{status="error"}[5m]))
          / sum by (model, stage) (rate(inferbus_outcomes_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of requests fail at {{ $labels.model }}/{{ $labels.stage }}"}
      - alert: InferbusDrops
        expr: >-
          sum by (model, stage) (rate(inferbus_outcomes_total{status="dropped"}[5m]))
          / sum by (model, stage) (rate(inferbus_outcomes_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 5% of requests are dropped at {{ $labels.model }}/{{ $labels.stage }}"}
      - alert: InferbusStuck
        expr: sum by (model, stage) (inferbus_stuck) > 0 unless max by (model, stage) (inferbus_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Requests are stuck in {{ $labels.model }}/{{ $labels.stage }}"}
      - alert: InferbusPaused
        expr: max by (model, stage) (inferbus_paused) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The model of {{ $labels.model }}/{{ $labels.stage }} is not serving"}
      - alert: InferbusFleetOutOfStep
        expr: >-
          sum by (fleet) (inferbus_fleet_replicas{state!="in_step"}) > 0 or sum by (fleet) (inferbus_halted_rollouts) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The fleet {{ $labels.fleet }} does not serve what it should"}
      - alert: InferbusDown
        expr: up{job="inferbus"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
