# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: the last process that reports goes away
    interval: 1m
    input_series:
      - {series: 'treeline_healthy{pipeline="p"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: TreelineUnwatched, eval_time: 10m}
      - alertname: TreelineUnwatched
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No process of Treeline reports on the pipeline", runbook: "docs/runbook.md#treelineunwatched"}

  - name: one process of two cannot reach Kafka
    interval: 1m
    input_series:
      - {series: 'treeline_server_up{pipeline="p", instance="a", stage="kafka"}', values: 1 1 0x10}
      - {series: 'treeline_server_up{pipeline="p", instance="b", stage="kafka"}', values: 1x12}
    alert_rule_test:
      - {alertname: TreelineServerUnreachable, eval_time: 2m}
      - alertname: TreelineServerUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pipeline: p, stage: kafka, severity: critical}
            exp_annotations: {summary: "p cannot use kafka", runbook: "docs/runbook.md#treelineserverunreachable"}

  - name: two processes see a dead consumer, and a restart of the producer passes
    interval: 1m
    input_series:
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="consumer", kind="down"}', values: 1x60}
      - {series: 'treeline_problems{pipeline="p", instance="b", stage="consumer", kind="down"}', values: 1x60}
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="producer", kind="down"}', values: 1 stale}
    alert_rule_test:
      - {alertname: TreelineServiceDown, eval_time: 0m}
      - alertname: TreelineServiceDown
        eval_time: 1m
        exp_alerts:
          - exp_labels: {pipeline: p, stage: consumer, severity: critical}
            exp_annotations: {summary: "No consumer of p is at work", runbook: "docs/runbook.md#treelineservicedown"}

  - name: a lost slot
    interval: 1m
    input_series:
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="producer", kind="gap"}', values: 1x60}
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="consumer", kind="down"}', values: 1x60}
    alert_rule_test:
      - {alertname: TreelineGap, eval_time: 0m}
      - alertname: TreelineGap
        eval_time: 1m
        exp_alerts:
          - exp_labels: {pipeline: p, stage: producer, severity: critical}
            exp_annotations: {summary: "The producer of p has lost changes", runbook: "docs/runbook.md#treelinegap"}

  - name: a stalled enricher, and a consumer that is only behind
    interval: 1m
    input_series:
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="enricher", kind="stalled"}', values: 1x60}
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="consumer", kind="behind"}', values: 1x60}
    alert_rule_test:
      - {alertname: TreelineStalled, eval_time: 1m}
      - alertname: TreelineStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: {pipeline: p, stage: enricher, severity: critical}
            exp_annotations: {summary: "The enricher of p makes no progress", runbook: "docs/runbook.md#treelinestalled"}

  - name: the lag passes from one stage to the next
    interval: 1m
    input_series:
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="producer", kind="stalled"}', values: 1x4 stale}
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="consumer", kind="behind"}', values: _x5 1x10}
    alert_rule_test:
      - {alertname: TreelineLagging, eval_time: 9m}
      - alertname: TreelineLagging
        eval_time: 10m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: warning}
            exp_annotations: {summary: "p is past max_lag", runbook: "docs/runbook.md#treelinelagging"}

  - name: a revoked grant
    interval: 1m
    input_series:
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="producer", kind="setup"}', values: 1x60}
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="postgres", kind="notice"}', values: 1x60}
    alert_rule_test:
      - {alertname: TreelineSetupFault, eval_time: 1m}
      - alertname: TreelineSetupFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {pipeline: p, stage: producer, severity: critical}
            exp_annotations: {summary: "A grant, setting or table holds up p at producer", runbook: "docs/runbook.md#treelinesetupfault"}

  - name: rows set aside
    interval: 1m
    input_series:
      - {series: 'treeline_rows_set_aside{pipeline="p", table="public.t"}', values: 0 0 3x5}
    alert_rule_test:
      - {alertname: TreelineRowsSetAside, eval_time: 2m}
      - alertname: TreelineRowsSetAside
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pipeline: p, table: public.t, severity: warning}
            exp_annotations: {summary: "Rows of public.t set aside: 3", runbook: "docs/runbook.md#treelinerowssetaside"}

  - name: a view at risk comes to break inserts
    interval: 1m
    input_series:
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="clickhouse", kind="risky_view"}', values: 1x60}
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="consumer", kind="broken_view"}', values: _x5 1x5}
    alert_rule_test:
      - {alertname: TreelineViewBreaksInserts, eval_time: 5m}
      - alertname: TreelineViewBreaksInserts
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: critical}
            exp_annotations: {summary: "A materialized view holds up a table of p", runbook: "docs/runbook.md#treelineviewbreaksinserts"}

  - name: a view with no deduplication window
    interval: 1m
    input_series:
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="clickhouse", kind="risky_view"}', values: 1x60}
    alert_rule_test:
      - {alertname: TreelineViewAtRisk, eval_time: 14m}
      - alertname: TreelineViewAtRisk
        eval_time: 15m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: warning}
            exp_annotations: {summary: "A materialized view on a table of p may go wrong", runbook: "docs/runbook.md#treelineviewatrisk"}

  - name: little headroom
    interval: 1m
    input_series:
      - {series: 'treeline_problems{pipeline="p", instance="a", stage="postgres", kind="headroom"}', values: 1x60}
    alert_rule_test:
      - {alertname: TreelineSlotHeadroomLow, eval_time: 0m}
      - alertname: TreelineSlotHeadroomLow
        eval_time: 1m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: critical}
            exp_annotations: {summary: "The replication slot of p is close to being lost", runbook: "docs/runbook.md#treelineslotheadroomlow"}

  - name: the slot grows by 1 GiB a minute
    interval: 1m
    input_series:
      - {series: 'treeline_slot_retained_bytes{pipeline="p"}', values: 0+1073741824x30}
    alert_rule_test:
      - {alertname: TreelineSlotHoldsWAL, eval_time: 25m}
      - alertname: TreelineSlotHoldsWAL
        eval_time: 26m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: warning}
            exp_annotations: {summary: "The replication slot of p holds 26GiB of WAL", runbook: "docs/runbook.md#treelineslotholdswal"}

  - name: a table waits its turn while another loads, and then neither moves
    interval: 1m
    input_series:
      - {series: 'treeline_load_rows{pipeline="p", table="public.small"}', values: 0+100x40 4000x40}
      - {series: 'treeline_load_rows{pipeline="p", table="public.large"}', values: 0x81}
    alert_rule_test:
      - {alertname: TreelineLoadStuck, eval_time: 60m}
      - alertname: TreelineLoadStuck
        eval_time: 75m
        exp_alerts:
          - exp_labels: {pipeline: p, severity: warning}
            exp_annotations: {summary: "A load of p reads no rows", runbook: "docs/runbook.md#treelineloadstuck"}

  - name: verify finds a difference
    interval: 1m
    input_series:
      - {series: 'treeline_verify_differing_rows{table="public.t"}', values: 0 0 2x5}
    alert_rule_test:
      - {alertname: TreelineDataDiffers, eval_time: 2m}
      - alertname: TreelineDataDiffers
        eval_time: 3m
        exp_alerts:
          - exp_labels: {table: public.t, severity: warning}
            exp_annotations: {summary: "Rows of public.t that differ from PostgreSQL: 2", runbook: "docs/runbook.md#treelinedatadiffers"}

  - name: the last pass ended almost three days before the series begins
    interval: 1m
    input_series:
      - {series: 'treeline_verify_last_completed_timestamp_seconds{table="public.t"}', values: -259000x70}
    alert_rule_test:
      - {alertname: TreelineVerifyOverdue, eval_time: 63m}
      - alertname: TreelineVerifyOverdue
        eval_time: 64m
        exp_alerts:
          - exp_labels: {table: public.t, severity: warning}
            exp_annotations: {summary: "public.t has not been verified for three days", runbook: "docs/runbook.md#treelineverifyoverdue"}

  - name: the API fails, beside callers' own mistakes
    interval: 1m
    input_series:
      - {series: 'treeline_api_request_duration_seconds_count{job="t", method="List", code="ok"}', values: 0+40x40}
      - {series: 'treeline_api_request_duration_seconds_count{job="t", method="List", code="invalid_argument"}', values: 0+50x40}
      - {series: 'treeline_api_request_duration_seconds_count{job="t", method="List", code="unavailable"}', values: 0x20 10+10x19}
    alert_rule_test:
      - {alertname: TreelineAPIErrors, eval_time: 20m}
      - alertname: TreelineAPIErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {job: t, severity: warning}
            exp_annotations: {summary: "10% of the API's requests fail", runbook: "docs/runbook.md#treelineapierrors"}
