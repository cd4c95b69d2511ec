# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a failing service alerts, and one that is drained, disabled or on standby does not
    interval: 1m
    input_series:
      - series: zkside_local_registered{job="zkside",instance="a",key="orders-80",service="orders"}
        values: 1 0 0 0 0
      - series: zkside_local_state{job="zkside",instance="a",key="orders-80",state="failing"}
        values: _ 1 1 1 1
      - series: zkside_local_registered{job="zkside",instance="a",key="orders-81",service="orders"}
        values: 1 0 0 0 0
      - series: zkside_local_state{job="zkside",instance="a",key="orders-81",state="drained"}
        values: _ 1 1 1 1
      - series: zkside_local_registered{job="zkside",instance="a",key="orders-82",service="orders"}
        values: 1 0 0 0 0
      - series: zkside_local_state{job="zkside",instance="a",key="orders-82",state="disabled"}
        values: _ 1 1 1 1
      - series: zkside_local_registered{job="zkside",instance="a",key="orders-83",service="orders"}
        values: 1 0 0 0 0
      - series: zkside_local_state{job="zkside",instance="a",key="orders-83",state="standby"}
        values: _ 1 1 1 1
    alert_rule_test:
      - {eval_time: 2m, alertname: ZksideServiceNotRegistered, exp_alerts: []}
      - eval_time: 4m
        alertname: ZksideServiceNotRegistered
        exp_alerts:
          - exp_labels: {job: zkside, instance: a, key: orders-80, service: orders, severity: warning}
            exp_annotations:
              summary: orders-80 on a is not registered
              description: Run `zkside explain orders` there.
