groups:
  - name: peerd
    rules:
      - alert: PeerdTopicsAtRisk
        expr: peerd_topics_at_risk > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps {{ $value }} topics with too few copies online"
          description: "Restart or add a peer with room and the right tags; `peerd topics` shows which are short."

      - alert: PeerdUnreplicatedTooOld
        expr: peerd_unreplicated_oldest_seconds > 600
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has waited {{ $value | humanizeDuration }} for keepers to confirm messages"
          description: "Do not wipe this peer. Reconnect it, or bring back the keepers of its topics."

      - alert: PeerdIsolated
        expr: peerd_neighbors == 0 and peerd_known_peers > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} reaches no other peer"
          description: "Check its network, its --listen port and its network key; its log says why dials fail."

      - alert: PeerdDown
        expr: up{job="peerd"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "Restart it. If it is gone for good, remove it from the scrape targets; its copies are re-made unaided."

      # Every neighbour counts the same departure, so observers are compared, not added.
      - alert: PeerdPeerFlapping
        expr: max by (job, peer) (sum by (job, instance, peer) (increase(peerd_peer_departures_total{kind!="default", peer!="other"}[1h]))) > 3.5
        labels: {severity: warning}
        annotations:
          summary: "Peer {{ $labels.peer }} has left or failed four times or more within an hour"
          description: "Find its name with `peerd peers`. Mend its power or link, or run it with --no-keep."

      - alert: PeerdStorageNearlyFull
        expr: peerd_storage_free_bytes < 0.1 * peerd_storage_limit_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has under a tenth of its storage left"
          description: "Free some disk, raise --max-storage, add a peer, or set max_age or max_bytes on large topics."

      # Not increase(), which misses damage that was found at start-up, before the first scrape.
      - alert: PeerdCorruptionFound
        expr: peerd_corruption_total > 0 unless peerd_corruption_total == peerd_corruption_total offset 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} found a damaged {{ $labels.kind }} within the last hour"
          description: "The peer fetches the data again from other keepers. Check its disk, and drain it if this recurs."

      - alert: PeerdConsumerLag
        expr: max by (job, consumer) (peerd_consumer_lag_messages) > 10000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Consumer {{ $labels.consumer }} is {{ $value }} messages behind"
          description: "Check that its program runs and acknowledges, before retention drops what it has not read."

      - alert: PeerdIdentityConflict
        expr: increase(peerd_identity_conflicts_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} sees two live peers with one identity"
          description: "A data directory was copied. Stop the copy and start it with an empty --data."
