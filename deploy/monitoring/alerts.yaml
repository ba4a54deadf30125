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
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.stage }} is over five minutes behind"
          description: >-
            More is waiting than was served in five minutes. Raise `concurrency` or `max_batch`, add model capacity,
            or if a core is full, add replicas.
      - alert: InferbusLagUnknown
        expr: count by (model, stage) (inferbus_lag != inferbus_lag)  # only NaN differs from itself
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}/{{ $labels.stage }} cannot ask Kafka for its lag"
          description: >-
            A service cannot ask Kafka for its lag. Check the brokers, and the network to them.
      - alert: InferbusNearRetention
        expr: max by (model, stage) (inferbus_oldest_request_seconds / inferbus_retention_seconds) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Kafka will soon delete requests that wait for {{ $labels.model }}/{{ $labels.stage }}"
          description: >-
            A waiting request has used half of its topic's retention. Raise `retention.ms`.
      - alert: InferbusLost
        # A service finds a loss as it starts, so a series may begin above 0, which `increase` would miss.
        expr: >-
          sum by (model, stage) (increase(inferbus_lost_total[1h])) > 0
          or sum by (model, stage) (inferbus_lost_total unless inferbus_lost_total offset 1h) > 0
        labels: {severity: critical}
        annotations:
          summary: "Requests for {{ $labels.model }}/{{ $labels.stage }} were deleted before they were read"
          description: >-
            Requests were deleted before they were read, within the last hour. The log has their offsets.
      - alert: InferbusHookFailures
        expr: sum by (model, hook) (increase(inferbus_hook_outcomes_total{status!="ok"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The hook {{ $labels.hook }} of {{ $labels.model }} has given up on outcomes"
          description: >-
            A hook has given up on outcomes. Run `inferbus errors NAME --hook HOOK`.
      - alert: InferbusErrors
        expr: >-
          sum by (model, stage) (rate(inferbus_outcomes_total{status="error"}[5m]))
          / sum by (model, stage) (rate(inferbus_outcomes_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests fail at {{ $labels.model }}/{{ $labels.stage }}"
          description: >-
            Over 5% of outcomes are errors. Run `inferbus errors NAME`.
      - alert: InferbusDrops
        expr: >-
          sum by (model, stage) (rate(inferbus_outcomes_total{code="deadline_exceeded"}[5m]))
          / sum by (model, stage) (rate(inferbus_outcomes_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests are dropped at {{ $labels.model }}/{{ $labels.stage }}"
          description: >-
            Over 5% of requests miss their deadline. `inferbus status` names the bottleneck.
      - alert: InferbusStuck
        expr: >-
          sum by (model, stage) (inferbus_stuck) > 0 unless max by (model, stage) (inferbus_paused) == 1
          unless max by (model, stage) (inferbus_paused_by_operator) == 1
          unless max by (model, stage) (inferbus_queue_paused) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests are stuck in {{ $labels.model }}/{{ $labels.stage }}"
          description: >-
            Requests have been held past `stuck_after` with the model up. `/readyz` says whether a topic refuses
            writes or calls hang.
      - alert: InferbusPaused
        # A branch or a variant is STAGE/NAME. If its stage needs it, the stage is paused too.
        expr: max by (model, stage) (inferbus_paused{stage!~".+/.+", model!~".*[.]shadow[.].*"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The model of {{ $labels.model }}/{{ $labels.stage }} is not serving"
          description: >-
            The model is down, or fails every call. `/readyz` gives its words. Requests wait in Kafka meanwhile.
      - alert: InferbusBranchMissing
        expr: >-
          sum by (model, stage) (rate(inferbus_branch_outcomes_total{status=~"failed|down|late"}[5m]))
          / sum by (model, stage) (rate(inferbus_branch_outcomes_total[5m])) > 0.05
          or (max by (model, stage) (inferbus_paused{stage=~".+/.+"}) == 1 and on (model, stage) inferbus_branch_outcomes_total)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The branch {{ $labels.model }}/{{ $labels.stage }} is down, or often gives no answer"
          description: >-
            A branch is down, or gives no answer for over 5% of requests. If `inferbus status` says that it is late,
            raise its `wait` or its capacity.
      - alert: InferbusVariantMissing
        expr: >-
          sum by (model, stage) (rate(inferbus_variant_outcomes_total{status=~"failed|down|late"}[5m]))
          / sum by (model, stage) (rate(inferbus_variant_outcomes_total[5m])) > 0.05
          or (max by (model, stage) (inferbus_paused) == 1 and on (model, stage) inferbus_variant_outcomes_total
            unless on (model, stage) inferbus_variant_share == 0)
          or max by (model, stage) (inferbus_paused{model=~".*[.]shadow[.].*"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The variant {{ $labels.model }}/{{ $labels.stage }} is down, or often gives no answer"
          description: >-
            A variant is down, or gives no answer for over 5% of its requests. If `main` is late, the fallback is
            taking its excess.
      - alert: InferbusCanaryTakenOut
        expr: max by (model, stage) (inferbus_variant_taken_out) == 1
        labels: {severity: warning}
        annotations:
          summary: "The canary {{ $labels.model }}/{{ $labels.stage }} failed too often, and is taken out"
          description: >-
            A canary failed clearly more than `main`. `inferbus traffic NAME` gives its last error.
      - alert: InferbusFailedItems
        expr: >-
          sum by (model, stage) (rate(inferbus_failed_items_total[5m]))
          / sum by (model, stage) (rate(inferbus_items_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of items fail at {{ $labels.model }}/{{ $labels.stage }}"
          description: >-
            Over 5% of the items of an `each` fail. The log gives the model's words.
      - alert: InferbusFleetOutOfStep
        expr: >-
          sum by (fleet) (inferbus_fleet_replicas{state!="in_step"}) > 0 or sum by (fleet) (inferbus_halted_rollouts) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The fleet {{ $labels.fleet }} does not serve what it should"
          description: >-
            A replica is wrong, or a rollout has halted. `inferbus fleet show` gives each reason.
      - alert: InferbusGatewayUnavailable
        expr: >-
          sum(rate(inferbus_gateway_responses_total{status="503"}[5m])) / sum(rate(inferbus_gateway_responses_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The gateway answers over 5% of its calls with 503"
          description: >-
            The gateway answers over 5% of calls with 503. `/readyz` says whether Kafka is away or a topic is
            forbidden.
      - alert: InferbusConfigRefused
        expr: max by (model) (inferbus_config_refused) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} goes on with its old config, since the changed one is refused"
          description: >-
            A service goes on with an older config than its file's. Its log says what is wrong, or what needs a full
            stop.
      - alert: InferbusRestarting
        expr: sum by (model) (increase(inferbus_restarts_total[5m])) > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} keeps failing, in a process that serves several models"
          description: >-
            A model keeps failing in a process that serves several. The log names the cause.
      - alert: InferbusDown
        # A service with no pod has no `up` series, so this also looks for what was there and is not.
        expr: >-
          up{job="inferbus"} == 0 or absent(up{job="inferbus"})
          or (max by (model, stage) (max_over_time(inferbus_pending{scales_to_zero!="true", model!~".*[.](hook|shadow)[.].*"}[6h]))
            unless max by (model, stage) (inferbus_pending))
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ or $labels.instance $labels.model `every service` }} does not answer, or has no pod"
          description: >-
            A service does not answer Prometheus, or has had a pod within six hours and has none now, other than by
            KEDA. If you removed it, silence the alert.
