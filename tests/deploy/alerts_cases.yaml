rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - name: each alert fires for its own cause
    interval: 1m
    input_series:
      - {series: 'inferbus_lag{model="behind", stage="s"}', values: 1000x20}
      - {series: 'inferbus_outcomes_total{model="behind", stage="s", status="ok"}', values: 0+100x20}
      - {series: 'inferbus_lag{model="fast", stage="s"}', values: 1000x20}
      - {series: 'inferbus_outcomes_total{model="fast", stage="s", status="ok"}', values: 0+1000x20}
      - {series: 'inferbus_outcomes_total{model="fast", stage="s", status="error"}', values: 0+10x20}
      - {series: 'inferbus_outcomes_total{model="failing", stage="s", status="error"}', values: 0+10x20}
      - {series: 'inferbus_outcomes_total{model="late", stage="s", status="dropped", code="deadline_exceeded"}', values: 0+10x20}
      - {series: 'inferbus_outcomes_total{model="called off", stage="s", status="dropped", code="cancelled"}', values: 0+10x20}
      - {series: 'inferbus_variant_outcomes_total{model="overloaded", stage="s/main", status="late"}', values: 0+10x20}
      - {series: 'inferbus_variant_outcomes_total{model="fallback down", stage="s/v", status="ok"}', values: 0x20}
      - {series: 'inferbus_paused{model="fallback down", stage="s/v"}', values: 1x20}
      - {series: 'inferbus_variant_outcomes_total{model="canary out", stage="s/v", status="ok"}', values: 0x20}
      - {series: 'inferbus_paused{model="canary out", stage="s/v"}', values: 1x20}
      - {series: 'inferbus_variant_share{model="canary out", stage="s/v"}', values: 0x20}
      - {series: 'inferbus_variant_taken_out{model="canary out", stage="s/v"}', values: 1x20}
      - {series: 'inferbus_paused{model="fast.shadow.v", stage="s"}', values: 1x20}
      - {series: 'inferbus_stuck{model="queue held", stage="s"}', values: 1x20}
      - {series: 'inferbus_queue_paused{model="queue held", stage="s", queue="q"}', values: 1x20}
      - {series: 'inferbus_branch_outcomes_total{model="branch down", stage="s/b", status="down"}', values: 0x20}
      - {series: 'inferbus_stuck{model="stuck", stage="s"}', values: 1x20}
      - {series: 'inferbus_stuck{model="paused", stage="s"}', values: 1x20}
      - {series: 'inferbus_paused{model="paused", stage="s"}', values: 1x20}
      - {series: 'inferbus_paused{model="branch down", stage="s/b"}', values: 1x20}
      - {series: 'inferbus_branch_outcomes_total{model="branch late", stage="s/b", status="late"}', values: 0+10x20}
      - {series: 'inferbus_branch_outcomes_total{model="fast", stage="s/b", status="unneeded"}', values: 0+10x20}
      - {series: 'inferbus_items_total{model="blurred", stage="s"}', values: 0+100x20}
      - {series: 'inferbus_failed_items_total{model="blurred", stage="s"}', values: 0+10x20}
      - {series: 'inferbus_restarts_total{model="looping"}', values: 0+2x20}
      - {series: 'inferbus_restarts_total{model="fast"}', values: 1x20}
      - {series: 'inferbus_gateway_responses_total{status="503"}', values: 0+10x20}
      - {series: 'inferbus_gateway_responses_total{status="202"}', values: 0+100x20}
      - {series: 'inferbus_fleet_replicas{fleet="astray", state="failed"}', values: 1x20}
      - {series: 'inferbus_fleet_replicas{fleet="fine", state="in_step"}', values: 9x20}
      - {series: 'inferbus_halted_rollouts{fleet="halted"}', values: 1x20}
      - {series: 'up{job="inferbus"}', values: 0x20}
      - {series: 'inferbus_stuck{model="held", stage="s"}', values: 1x20}
      - {series: 'inferbus_paused_by_operator{model="held", stage="s"}', values: 1x20}
      - {series: 'inferbus_lag{model="blind", stage="s"}', values: NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN}
      - {series: 'inferbus_oldest_request_seconds{model="old", stage="s"}', values: 600x20}
      - {series: 'inferbus_retention_seconds{model="old", stage="s"}', values: 1000x20}
      - {series: 'inferbus_oldest_request_seconds{model="fast", stage="s"}', values: 400x20}
      - {series: 'inferbus_retention_seconds{model="fast", stage="s"}', values: 1000x20}
      - {series: 'inferbus_lost_total{model="fast", stage="s"}', values: 0x20}
      - {series: 'inferbus_lost_total{model="lost at start", stage="s"}', values: 70x20}
      - {series: 'inferbus_hook_outcomes_total{model="hooked", hook="h", status="failed"}', values: 0+1x20}
      - {series: 'inferbus_pending{model="fast", stage="s"}', values: 0x20}
      - {series: 'inferbus_config_refused{model="misspelt"}', values: 1x20}
      - {series: 'inferbus_pending{model="no pod", stage="s"}', values: 0x3 stale}
      - {series: 'inferbus_pending{model="idle", stage="s", scales_to_zero="true"}', values: 0x3 stale}
    promql_expr_test:
      - expr: sum by (alertname, model, fleet) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="InferbusLag", model="behind"}', value: 1}
          - {labels: '{alertname="InferbusConfigRefused", model="misspelt"}', value: 1}
          - {labels: '{alertname="InferbusRestarting", model="looping"}', value: 1}
          - {labels: '{alertname="InferbusGatewayUnavailable"}', value: 1}
          - {labels: '{alertname="InferbusErrors", model="failing"}', value: 1}
          - {labels: '{alertname="InferbusDrops", model="late"}', value: 1}
          - {labels: '{alertname="InferbusStuck", model="stuck"}', value: 1}
          - {labels: '{alertname="InferbusPaused", model="paused"}', value: 1}
          - {labels: '{alertname="InferbusBranchMissing", model="branch down"}', value: 1}
          - {labels: '{alertname="InferbusBranchMissing", model="branch late"}', value: 1}
          - {labels: '{alertname="InferbusVariantMissing", model="overloaded"}', value: 1}
          - {labels: '{alertname="InferbusVariantMissing", model="fallback down"}', value: 1}
          - {labels: '{alertname="InferbusVariantMissing", model="fast.shadow.v"}', value: 1}
          - {labels: '{alertname="InferbusCanaryTakenOut", model="canary out"}', value: 1}
          - {labels: '{alertname="InferbusFailedItems", model="blurred"}', value: 1}
          - {labels: '{alertname="InferbusFleetOutOfStep", fleet="astray"}', value: 1}
          - {labels: '{alertname="InferbusFleetOutOfStep", fleet="halted"}', value: 1}
          - {labels: '{alertname="InferbusDown"}', value: 1}
          - {labels: '{alertname="InferbusDown", model="no pod"}', value: 1}
          - {labels: '{alertname="InferbusLagUnknown", model="blind"}', value: 1}
          - {labels: '{alertname="InferbusNearRetention", model="old"}', value: 1}
          - {labels: '{alertname="InferbusLost", model="lost at start"}', value: 1}
          - {labels: '{alertname="InferbusHookFailures", model="hooked"}', value: 1}
  - name: with nothing to scrape at all
    interval: 1m
    input_series: []
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="InferbusDown"}', value: 1}]
  - name: a loss fires for an hour
    interval: 1m
    input_series:
      - {series: 'inferbus_lost_total{model="m", stage="s"}', values: 0x100 5x100}
    promql_expr_test:
      - expr: count(ALERTS{alertname="InferbusLost"})
        eval_time: 110m
        exp_samples: [{labels: '{}', value: 1}]
      - expr: count(ALERTS{alertname="InferbusLost"})
        eval_time: 170m
        exp_samples: []
