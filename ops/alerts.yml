# `max by` drops the instance, so that an alert outlasts a task's move to another worker.
groups:
  - name: spile
    rules:
      - alert: SpileWorkerDown
        expr: up{job="spile"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is down, or cannot reach Kafka to start"
          description: While no worker runs, nothing repairs triggers or limits the backlog. Read the worker's log.

      - alert: SpileTriggerNeedsDba
        expr: max by (connector, table) (spile_table_alert) > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The objects of {{ $labels.table }} need a DBA"
          description: An invalid trigger makes the application's writes fail. The table's status has the SQL to run.

      - alert: SpileLoopFailing
        expr: max by (name, connector) (spile_loop_failing) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.name }} loop of {{ or $labels.connector \"a worker\" }} is failing"
          description: While a reconciler fails, no trigger is repaired. GET /cluster on that worker has the cause.

      - alert: SpileConnectorFailed
        expr: max by (connector) (spile_connector_state{state="FAILED"} or spile_task_state{state="FAILED"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.connector }} or one of its tasks has failed"
          description: Its status has the cause and the remedy. Restart it afterwards.

      - alert: SpileTableFailed
        expr: max by (connector, table) (spile_table_state{state="FAILED"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.table }} has failed"
          description: Its status has the cause and the remedy. It waits for a verb.

      - alert: SpileTaskStalled
        expr: |
          time() - max by (connector, task) (spile_task_last_progress_timestamp_seconds) > 300
          and on (connector, task) spile_task_state{state="RUNNING"}
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Task {{ $labels.task }} of {{ $labels.connector }} makes no progress"
          description: The source or Kafka has not answered for five minutes. The task's trace says which.

      # Leave out the connectors that send on a schedule.
      - alert: SpileLagHigh
        expr: |
          max by (connector, table) (spile_table_lag_seconds) > 300
          and on (connector, table) spile_table_state{state="REPLICATING"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is over five minutes behind"
          description: Look for a large transaction or a slow broker, or raise tasks.max.

      # Half of capture.backlog.limit's default.
      - alert: SpileBacklogHigh
        expr: max by (connector, table) (spile_table_backlog_changes) > 10e6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over ten million changes of {{ $labels.table }} wait in the source"
          description: At capture.backlog.limit the recording is given up. Resume the table, or raise the limit.

      - alert: SpileGap
        expr: max by (connector, table) (increase(spile_table_gaps_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The recording or the topic of {{ $labels.table }} had a gap"
          description: Unless it is being loaded again, replicate it.

      - alert: SpileTopicAtRisk
        expr: max by (topic, kind) (spile_topic_warning{kind!="omitted_config"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Topic {{ $labels.topic }} has a warning of kind {{ $labels.kind }}"
          description: The table's status, or GET /cluster for an internal topic, has the cause and the remedy.

      - alert: SpileLogRetentionLow
        expr: min by (connector, table) (spile_table_log_reserve_ratio) < 0.2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The redo log that {{ $labels.table }} still needs is about to go"
          description: Keep more of the log, or let the connector catch up.

      - alert: SpileVerificationFailed
        expr: max by (connector, table) (spile_table_verification_differences) > 0
        labels: {severity: warning}
        annotations:
          summary: "The topic of {{ $labels.table }} differs from the source"
          description: The table's last verification has samples. Verify it with repair.
