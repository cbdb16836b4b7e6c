# promtool test rules ops/alerts.test.yml
# Each case has one series that must alert, and others that must not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="spile",instance="a"}', values: 0x20}
      - {series: 'up{job="spile",instance="restarted"}', values: 1x18 0 0}
    alert_rule_test:
      - alertname: SpileWorkerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, job: spile, instance: a}
            exp_annotations:
              summary: a is down, or cannot reach Kafka to start
              description: While no worker runs, nothing repairs triggers or limits the backlog. Read the worker's log.

  - interval: 1m
    input_series:
      - {series: 'spile_table_alert{connector="erp",table="BAD"}', values: 1x20}
      - {series: 'spile_table_alert{connector="erp",table="REPAIRED"}', values: 1x10 0x9}
    alert_rule_test:
      - alertname: SpileTriggerNeedsDba
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, connector: erp, table: BAD}
            exp_annotations:
              summary: The objects of BAD need a DBA
              description: An invalid trigger makes the application's writes fail. The table's status has the SQL to run.

  - interval: 1m
    input_series:
      - {series: 'spile_loop_failing{name="reconciler",connector="erp"}', values: 1x20}
      - {series: 'spile_loop_failing{name="assignor"}', values: 1x20}
      - {series: 'spile_loop_failing{name="publisher"}', values: 1x10 0x9}
    alert_rule_test:
      - alertname: SpileLoopFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, name: reconciler, connector: erp}
            exp_annotations:
              summary: The reconciler loop of erp is failing
              description: While a reconciler fails, no trigger is repaired. GET /cluster on that worker has the cause.
          - exp_labels: {severity: critical, name: assignor}
            exp_annotations:
              summary: The assignor loop of a worker is failing
              description: While a reconciler fails, no trigger is repaired. GET /cluster on that worker has the cause.

  - interval: 1m
    input_series:
      - {series: 'spile_task_state{connector="erp",task="0",state="FAILED"}', values: 1x20}
      - {series: 'spile_connector_state{connector="other",state="PAUSED"}', values: 1x20}
    alert_rule_test:
      - alertname: SpileConnectorFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, connector: erp}
            exp_annotations:
              summary: erp or one of its tasks has failed
              description: Its status has the cause and the remedy. Restart it afterwards.

  - interval: 1m
    input_series:
      - {series: 'spile_table_state{connector="erp",table="BAD",state="FAILED"}', values: 1x20}
      - {series: 'spile_table_state{connector="erp",table="GOOD",state="REPLICATING"}', values: 1x20}
    alert_rule_test:
      - alertname: SpileTableFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, connector: erp, table: BAD}
            exp_annotations:
              summary: BAD has failed
              description: Its status has the cause and the remedy. It waits for a verb.

  - interval: 1m
    input_series:
      - {series: 'spile_task_last_progress_timestamp_seconds{connector="erp",task="0"}', values: 0x20}
      - {series: 'spile_task_state{connector="erp",task="0",state="RUNNING"}', values: 1x20}
      - {series: 'spile_task_last_progress_timestamp_seconds{connector="erp",task="1"}', values: 0+60x20}
      - {series: 'spile_task_state{connector="erp",task="1",state="RUNNING"}', values: 1x20}
      - {series: 'spile_task_last_progress_timestamp_seconds{connector="erp",task="2"}', values: 0x20}
      - {series: 'spile_task_state{connector="erp",task="2",state="PAUSED"}', values: 1x20}
    alert_rule_test:
      - alertname: SpileTaskStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, connector: erp, task: "0"}
            exp_annotations:
              summary: Task 0 of erp makes no progress
              description: The source or Kafka has not answered for five minutes. The task's trace says which.

  - interval: 1m
    input_series:
      - {series: 'spile_table_lag_seconds{connector="erp",table="BAD"}', values: 0+60x20}
      - {series: 'spile_table_state{connector="erp",table="BAD",state="REPLICATING"}', values: 1x20}
      - {series: 'spile_table_lag_seconds{connector="erp",table="GOOD"}', values: 299x20}
      - {series: 'spile_table_state{connector="erp",table="GOOD",state="REPLICATING"}', values: 1x20}
      - {series: 'spile_table_lag_seconds{connector="erp",table="HELD"}', values: 0+60x20}
      - {series: 'spile_table_state{connector="erp",table="HELD",state="SUSPENDED"}', values: 1x20}
    alert_rule_test:
      - alertname: SpileLagHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, connector: erp, table: BAD}
            exp_annotations:
              summary: BAD is over five minutes behind
              description: Look for a large transaction or a slow broker, or raise tasks.max.

  - interval: 1m
    input_series:
      - {series: 'spile_table_backlog_changes{connector="erp",table="BAD"}', values: 0+1000000x20}
      - {series: 'spile_table_backlog_changes{connector="erp",table="GOOD"}', values: 9000000x20}
    alert_rule_test:
      - alertname: SpileBacklogHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, connector: erp, table: BAD}
            exp_annotations:
              summary: Over ten million changes of BAD wait in the source
              description: At capture.backlog.limit the recording is given up. Resume the table, or raise the limit.

  - interval: 1m
    input_series:
      - {series: 'spile_table_gaps_total{connector="erp",table="BAD"}', values: 0x15 1x4}
      - {series: 'spile_table_gaps_total{connector="erp",table="LONG_AGO"}', values: 0 1x19}
    alert_rule_test:
      - alertname: SpileGap
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, connector: erp, table: BAD}
            exp_annotations:
              summary: The recording or the topic of BAD had a gap
              description: Unless it is being loaded again, replicate it.

  - interval: 1m
    input_series:
      - {series: 'spile_topic_warning{topic="bad",kind="durability"}', values: 1x20}
      - {series: 'spile_topic_warning{topic="managed",kind="omitted_config"}', values: 1x20}
    alert_rule_test:
      - alertname: SpileTopicAtRisk
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, topic: bad, kind: durability}
            exp_annotations:
              summary: Topic bad has a warning of kind durability
              description: The table's status, or GET /cluster for an internal topic, has the cause and the remedy.

  - interval: 1m
    input_series:
      - {series: 'spile_table_log_reserve_ratio{connector="erp",table="BAD"}', values: 0.1x20}
      - {series: 'spile_table_log_reserve_ratio{connector="erp",table="GOOD"}', values: 0.3x20}
    alert_rule_test:
      - alertname: SpileLogRetentionLow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, connector: erp, table: BAD}
            exp_annotations:
              summary: The redo log that BAD still needs is about to go
              description: Keep more of the log, or let the connector catch up.

  - interval: 1m
    input_series:
      - {series: 'spile_table_verification_differences{connector="erp",table="BAD"}', values: 3x20}
      - {series: 'spile_table_verification_differences{connector="erp",table="REPAIRED"}', values: 3x10 0x9}
    alert_rule_test:
      - alertname: SpileVerificationFailed
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, connector: erp, table: BAD}
            exp_annotations:
              summary: The topic of BAD differs from the source
              description: The table's last verification has samples. Verify it with repair.
