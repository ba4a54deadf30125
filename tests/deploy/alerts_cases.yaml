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
      - {series: 'inferbus_outcomes_total{model="late", stage="s", status="dropped"}', values: 0+10x20}
      - {series: 'inferbus_stuck{model="stuck", stage="s"}', values: 1x20}
      - {series: 'inferbus_stuck{model="paused", stage="s"}', values: 1x20}
      - {series: 'inferbus_paused{model="paused", stage="s"}', values: 1x20}
      - {series: 'inferbus_fleet_replicas{fleet="astray", state="failed"}', values: 1x20}
      - {series: 'inferbus_fleet_replicas{fleet="fine", state="in_step"}', values: 9x20}
      - {series: 'inferbus_halted_rollouts{fleet="halted"}', values: 1x20}
      - {series: 'up{job="inferbus"}', values: 0x20}
    promql_expr_test:
      - expr: sum by (alertname, model, fleet) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="InferbusLag", model="behind"}', value: 1}
          - {labels: '{alertname="InferbusErrors", model="failing"}', value: 1}
          - {labels: '{alertname="InferbusDrops", model="late"}', value: 1}
          - {labels: '{alertname="InferbusStuck", model="stuck"}', value: 1}
          - {labels: '{alertname="InferbusPaused", model="paused"}', value: 1}
          - {labels: '{alertname="InferbusFleetOutOfStep", fleet="astray"}', value: 1}
          - {labels: '{alertname="InferbusFleetOutOfStep", fleet="halted"}', value: 1}
          - {labels: '{alertname="InferbusDown"}', value: 1}
