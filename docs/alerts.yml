# Prometheus alert rules for redrive. Name this file under rule_files, and change the times to suit your traffic.
groups:
  - name: redrive
    rules:
      - alert: RedrivePausedTooLong
        expr: max by (app, consumer) (redrive_pause_seconds{cause="outage"}) > 600
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.consumer }} has been paused by an outage for {{ $value | humanizeDuration }}"
          description: "`redrive status` names the dependency. The consumer resumes by itself once that is back."

      - alert: RedriveBrakeOn
        expr: max by (app, consumer) (redrive_brake_on) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Every message of {{ $labels.consumer }} fails, so its brake is on"
          description: "`redrive status` gives the error. If a release caused it, roll back: nothing is being set aside."

      - alert: RedriveGuardDown
        expr: max by (app, consumer) (redrive_guards_down) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} holds the messages of {{ $value }} dependencies or tenants that are down"
          description: "`redrive status` names them. Their messages go on by themselves once they are back."

      - alert: RedriveLastingProblem
        expr: max by (app) (redrive_problems) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.app }} has reported a problem for half an hour"
          description: "`redrive status` and the log say what it is."

      - alert: RedrivePauseForgotten
        expr: max by (app, consumer) (redrive_pause_seconds{cause="operator"}) > 3600
        labels: {severity: warning}
        annotations:
          summary: "An operator paused {{ $labels.consumer }} {{ $value | humanizeDuration }} ago"
          description: "`redrive status` says who and why. `redrive resume` ends it."

      - alert: RedriveNearsRetention
        expr: max by (app, consumer) (redrive_retention_used_ratio) > 0.5
        labels: {severity: critical}
        annotations:
          summary: "A message of {{ $labels.consumer }} has used {{ $value | humanizePercentage }} of its topic's retention"
          description: "Kafka deletes it at 100%, settled or not. Raise retention.ms, or mend what holds the consumer up."

      - alert: RedriveFallingBehind
        expr: max by (app, consumer) (redrive_lag_messages) > 1000 and max by (app, consumer) (deriv(redrive_lag_messages[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The lag of {{ $labels.consumer }} is {{ $value | humanize }} and has grown for half an hour"
          description: "Raise its concurrency, or add workers."

      - alert: RedriveMessageHeld
        expr: max by (app, consumer) (redrive_oldest_held_seconds) > 1800
        labels: {severity: warning}
        annotations:
          summary: "A message of {{ $labels.consumer }} has been failing for {{ $value | humanizeDuration }}"
          description: "Its key waits meanwhile. `redrive status` shows it, and `redrive dead-letter-now` frees the key."

      - alert: RedriveDeadLetters
        expr: sum by (app, consumer) (increase(redrive_messages_total{outcome=~"dead_lettered|invalid"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.consumer }} has new dead letters"
          description: "`redrive dlq list` and `redrive console` group them by cause."

      - alert: RedriveKeysParked
        expr: max by (app, consumer) (redrive_oldest_parked_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "A key of {{ $labels.consumer }} has waited behind a dead letter for {{ $value | humanizeDuration }}"
          description: "`redrive dlq list` shows what waits. Replay, discard or release the letter, and its key goes on."

      - alert: RedriveParkedBacklog
        expr: sum by (app, consumer) (redrive_parked_messages) > 10000
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} messages of {{ $labels.consumer }} wait behind dead letters"
          description: "`redrive dlq causes` says which causes they wait behind."

      - alert: RedriveNearsParkedKeyLimit
        expr: max by (app, consumer) (redrive_parked_keys) > 150000
        labels: {severity: critical}
        annotations:
          summary: "A process of {{ $labels.consumer }} has {{ $value | humanize }} parked keys"
          description: "The consumer pauses at 200,000. Replay, discard or release their dead letters."

      - alert: RedriveBrokerLost
        expr: min by (app) (redrive_broker_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.app }} has trouble with its broker"
          description: "/health/ready and the log give the cause. The app keeps trying."

      - alert: RedriveWorkerDown
        expr: min by (app, instance) (redrive_worker_up) == 0 or min by (app, instance) (redrive_live) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A process of {{ $labels.app }} at {{ $labels.instance }} is stuck or keeps restarting"
          description: "The log gives the cause."

      - alert: RedriveBreakerOpen
        expr: max by (app, guard) (redrive_breaker_open) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The breaker of {{ $labels.guard }} has been open for 10 minutes"
          description: "Its calls are being refused, or answered by a fallback."

      - alert: RedriveOutboxStuck
        expr: max by (app, outbox) (redrive_outbox_oldest_age_seconds) > 300 or max by (app, outbox) (redrive_outbox_set_aside) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.outbox }} has events that are not being sent"
          description: "`redrive console` lists them, and can retry or discard each."
