groups:
  - name: nodeproof
    rules:
      - alert: NodeproofHardwareFault
        expr: nodeproof_fault{verdict=~"reboot|replace"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.check }} says {{ $labels.verdict }} ({{ $labels.component }})"
      - alert: NodeproofRecoveryBlocked
        expr: nodeproof_recovery_blocked == 1 or nodeproof_prolog_drain_blocked == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} is condemned, but still takes jobs: drain it by hand"
      - alert: NodeproofWorthWatching
        expr: nodeproof_fault{verdict="monitor"} == 1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.node }}: {{ $labels.check }} has a warning ({{ $labels.component }})"
      - alert: NodeproofCannotTest
        expr: nodeproof_node_verdict{verdict="inconclusive"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} cannot be read, or a check cannot run on it"
      - alert: NodeproofWatchIsStale
        expr: time() - nodeproof_node_judged_timestamp_seconds > 900 or absent(nodeproof_node_judged_timestamp_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The watch has judged nothing of {{ $labels.node }} for 15 minutes"
      - alert: NodeproofEventsUndelivered
        expr: nodeproof_undelivered_events > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Events are waiting for {{ $labels.output }}"
