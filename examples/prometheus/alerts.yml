# Alerts on zkside's own metrics, for agents scraped by a job named "zkside".
groups:
  - name: zkside
    rules:
      - alert: ZksideDown
        expr: up{job="zkside"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The agent at {{ $labels.instance }} does not answer"
          description: "Its host's services leave the registry, and look-ups there fail."

      - alert: ZksideNotReady
        expr: zkside_catalog_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no catalog and refuses look-ups"
          description: "It has reached neither ZooKeeper nor a snapshot. Run `zkside doctor` there."

      - alert: ZksideDisconnected
        expr: zkside_zookeeper_connected == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has lost its {{ $labels.connection }} connection"
          description: "Run `zkside doctor` there."

      - alert: ZksideCatalogStale
        expr: zkside_catalog_stale_seconds > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has given unconfirmed answers for over 5 minutes"
          description: "Callers there learn of no new instance."

      # A service that is drained or disabled is out on purpose, and another host lists one on standby.
      - alert: ZksideServiceNotRegistered
        expr: >
          zkside_local_registered == 0
          unless on (job, instance, key) zkside_local_state{state=~"drained|disabled|standby"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.key }} on {{ $labels.instance }} is not registered"
          description: "Run `zkside explain {{ $labels.service }}` there."

      - alert: ZksideRepeatedRepairs
        expr: increase(zkside_local_repairs_total[15m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps having to put its nodes right"
          description: "Something deletes or rewrites them."

      - alert: ZksideSnapshotFailing
        expr: zkside_catalog_snapshot_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot keep its snapshot"
          description: "After a restart during a ZooKeeper outage it would have nothing to answer from."
