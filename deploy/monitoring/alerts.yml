# Several processes may report on one pipeline, so each rule aggregates over them. alerts_test.yml tests the rules.
groups:
  - name: treeline
    rules:
      - alert: TreelineUnwatched
        expr: absent(treeline_healthy)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No process of Treeline reports on the pipeline"
          runbook: docs/runbook.md#treelineunwatched

      - alert: TreelineServerUnreachable
        expr: min by (pipeline, stage) (treeline_server_up) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} cannot use {{ $labels.stage }}"
          runbook: docs/runbook.md#treelineserverunreachable

      - alert: TreelineServiceDown
        expr: max by (pipeline, stage) (treeline_problems{kind="down"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.stage }} of {{ $labels.pipeline }} is at work"
          runbook: docs/runbook.md#treelineservicedown

      - alert: TreelineGap
        expr: max by (pipeline, stage) (treeline_problems{kind="gap"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.stage }} of {{ $labels.pipeline }} has lost changes"
          runbook: docs/runbook.md#treelinegap

      - alert: TreelineStalled
        expr: max by (pipeline, stage) (treeline_problems{kind="stalled"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.stage }} of {{ $labels.pipeline }} makes no progress"
          runbook: docs/runbook.md#treelinestalled

      - alert: TreelineLagging
        expr: max by (pipeline) (treeline_problems{kind=~"behind|stalled"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} is past max_lag"
          runbook: docs/runbook.md#treelinelagging

      - alert: TreelineSetupFault
        expr: max by (pipeline, stage) (treeline_problems{kind="setup"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "A grant, setting or table holds up {{ $labels.pipeline }} at {{ $labels.stage }}"
          runbook: docs/runbook.md#treelinesetupfault

      - alert: TreelineRowsSetAside
        expr: max by (pipeline, table) (treeline_rows_set_aside) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Rows of {{ $labels.table }} set aside: {{ $value }}"
          runbook: docs/runbook.md#treelinerowssetaside

      - alert: TreelineViewBreaksInserts
        expr: max by (pipeline) (treeline_problems{kind="broken_view"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A materialized view holds up a table of {{ $labels.pipeline }}"
          runbook: docs/runbook.md#treelineviewbreaksinserts

      - alert: TreelineViewAtRisk
        expr: max by (pipeline) (treeline_problems{kind="risky_view"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A materialized view on a table of {{ $labels.pipeline }} may go wrong"
          runbook: docs/runbook.md#treelineviewatrisk

      - alert: TreelineSlotHeadroomLow
        expr: max by (pipeline) (treeline_problems{kind="headroom"})
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The replication slot of {{ $labels.pipeline }} is close to being lost"
          runbook: docs/runbook.md#treelineslotheadroomlow

      - alert: TreelineSlotHoldsWAL
        expr: max by (pipeline) (treeline_slot_retained_bytes) > 10 * 2 ^ 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The replication slot of {{ $labels.pipeline }} holds {{ $value | humanize1024 }}B of WAL"
          runbook: docs/runbook.md#treelineslotholdswal

      - alert: TreelineLoadStuck
        expr: sum by (pipeline) (changes(treeline_load_rows[15m])) == 0 and count by (pipeline) (treeline_load_rows)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A load of {{ $labels.pipeline }} reads no rows"
          runbook: docs/runbook.md#treelineloadstuck

      - alert: TreelineDataDiffers
        expr: max by (table) (treeline_verify_differing_rows) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Rows of {{ $labels.table }} that differ from PostgreSQL: {{ $value }}"
          runbook: docs/runbook.md#treelinedatadiffers

      - alert: TreelineVerifyOverdue
        expr: time() - max by (table) (treeline_verify_last_completed_timestamp_seconds) > 3 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} has not been verified for three days"
          runbook: docs/runbook.md#treelineverifyoverdue

      - alert: TreelineAPIErrors
        expr: >-
          sum by (job) (rate(treeline_api_request_duration_seconds_count{code=~"unknown|internal|unavailable|deadline_exceeded"}[5m]))
          / sum by (job) (rate(treeline_api_request_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the API's requests fail"
          runbook: docs/runbook.md#treelineapierrors
