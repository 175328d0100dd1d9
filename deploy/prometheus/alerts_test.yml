# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: "a lasting shortage fires and clears; one that repair mends does not fire"
    interval: 1m
    input_series:
      - {series: 'peerd_topics_at_risk{job="peerd", instance="a"}', values: 0 2x9 0x9}
      - {series: 'peerd_topics_at_risk{job="peerd", instance="b"}', values: 0 1x2 0x16}
    alert_rule_test:
      - {alertname: PeerdTopicsAtRisk, eval_time: 3m}
      - {alertname: PeerdTopicsAtRisk, eval_time: 12m}
      - alertname: PeerdTopicsAtRisk
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: peerd, instance: a, severity: critical}
            exp_annotations:
              summary: "a keeps 2 topics with too few copies online"
              description: "Restart or add a peer with room and the right tags; `peerd topics` shows which are short."

  - name: "an old backlog fires; a busy publisher does not"
    interval: 1m
    input_series:
      - {series: 'peerd_unreplicated_oldest_seconds{job="peerd", instance="a"}', values: 0+60x15 0x5}
      - {series: 'peerd_unreplicated_oldest_seconds{job="peerd", instance="b"}', values: 2x20}
    alert_rule_test:
      - {alertname: PeerdUnreplicatedTooOld, eval_time: 9m}
      - {alertname: PeerdUnreplicatedTooOld, eval_time: 17m}
      - alertname: PeerdUnreplicatedTooOld
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: peerd, instance: a, severity: critical}
            exp_annotations:
              summary: "a has waited 15m 0s for keepers to confirm messages"
              description: "Do not wipe this peer. Reconnect it, or bring back the keepers of its topics."

  - name: "a peer that is cut off fires; a network of one does not"
    interval: 1m
    input_series:
      - {series: 'peerd_neighbors{job="peerd", instance="a"}', values: 4 0x5 4x5}
      - {series: 'peerd_known_peers{job="peerd", instance="a"}', values: 4x12}
      - {series: 'peerd_neighbors{job="peerd", instance="b"}', values: 0x12}
      - {series: 'peerd_known_peers{job="peerd", instance="b"}', values: 0x12}
    alert_rule_test:
      - {alertname: PeerdIsolated, eval_time: 2m}
      - {alertname: PeerdIsolated, eval_time: 8m}
      - alertname: PeerdIsolated
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: peerd, instance: a, severity: critical}
            exp_annotations:
              summary: "a reaches no other peer"
              description: "Check its network, its --listen port and its network key; its log says why dials fail."

  - name: "a dead peer fires; a reboot does not"
    interval: 1m
    input_series:
      - {series: 'up{job="peerd", instance="a"}', values: 1 0x9 1x5}
      - {series: 'up{job="peerd", instance="b"}', values: 1 0 0 1x13}
    alert_rule_test:
      - {alertname: PeerdDown, eval_time: 3m}
      - {alertname: PeerdDown, eval_time: 12m}
      - alertname: PeerdDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: peerd, instance: a, severity: warning}
            exp_annotations:
              summary: "a does not answer"
              description: "Restart it. If it is gone for good, remove it from the scrape targets; its copies are re-made unaided."

  - name: "repeated departures fire; two restarts seen by three neighbours do not"
    interval: 1m
    input_series:
      - {series: 'peerd_peer_departures_total{job="peerd", instance="a", peer="flaky", kind="failure"}', values: 0x60 1 2 3x90}
      - {series: 'peerd_peer_departures_total{job="peerd", instance="a", peer="flaky", kind="leave"}', values: 0x65 1x90}
      - {series: 'peerd_peer_departures_total{job="peerd", instance="a", peer="steady", kind="leave"}', values: 0x60 1 2x90}
      - {series: 'peerd_peer_departures_total{job="peerd", instance="b", peer="steady", kind="leave"}', values: 0x60 1 2x90}
      - {series: 'peerd_peer_departures_total{job="peerd", instance="c", peer="steady", kind="leave"}', values: 0x60 1 2x90}
      - {series: 'peerd_peer_departures_total{job="peerd", instance="a", peer="other", kind="leave"}', values: 0+1x150}
    alert_rule_test:
      - {alertname: PeerdPeerFlapping, eval_time: 64m}
      - {alertname: PeerdPeerFlapping, eval_time: 130m}
      - alertname: PeerdPeerFlapping
        eval_time: 70m
        exp_alerts:
          - exp_labels: {job: peerd, peer: flaky, severity: warning}
            exp_annotations:
              summary: "Peer flaky has left or failed four times or more within an hour"
              description: "Find its name with `peerd peers`. Mend its power or link, or run it with --no-keep."

  - name: "5% left fires; 20% does not"
    interval: 1m
    input_series:
      - {series: 'peerd_storage_free_bytes{job="peerd", instance="a"}', values: 50x15 500x5}
      - {series: 'peerd_storage_limit_bytes{job="peerd", instance="a"}', values: 1000x21}
      - {series: 'peerd_storage_free_bytes{job="peerd", instance="b"}', values: 200x21}
      - {series: 'peerd_storage_limit_bytes{job="peerd", instance="b"}', values: 1000x21}
    alert_rule_test:
      - {alertname: PeerdStorageNearlyFull, eval_time: 5m}
      - {alertname: PeerdStorageNearlyFull, eval_time: 18m}
      - alertname: PeerdStorageNearlyFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: peerd, instance: a, severity: warning}
            exp_annotations:
              summary: "a has under a tenth of its storage left"
              description: "Free some disk, raise --max-storage, add a peer, or set max_age or max_bytes on large topics."

  - name: "damage found at start-up fires for an hour"
    interval: 1m
    input_series:
      - {series: 'peerd_corruption_total{job="peerd", instance="a", kind="batch"}', values: 1x90}
      - {series: 'peerd_corruption_total{job="peerd", instance="b", kind="batch"}', values: 0x90}
    alert_rule_test:
      - {alertname: PeerdCorruptionFound, eval_time: 70m}
      - alertname: PeerdCorruptionFound
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: peerd, instance: a, kind: batch, severity: warning}
            exp_annotations:
              summary: "a found a damaged batch within the last hour"
              description: "The peer fetches the data again from other keepers. Check its disk, and drain it if this recurs."

  - name: "a stuck consumer fires once, however many peers report it"
    interval: 1m
    input_series:
      - {series: 'peerd_consumer_lag_messages{job="peerd", instance="a", consumer="loader"}', values: 20000x20 0x5}
      - {series: 'peerd_consumer_lag_messages{job="peerd", instance="b", consumer="loader"}', values: 20000x20 0x5}
      - {series: 'peerd_consumer_lag_messages{job="peerd", instance="a", consumer="quick"}', values: 30x26}
    alert_rule_test:
      - {alertname: PeerdConsumerLag, eval_time: 10m}
      - {alertname: PeerdConsumerLag, eval_time: 23m}
      - alertname: PeerdConsumerLag
        eval_time: 18m
        exp_alerts:
          - exp_labels: {job: peerd, consumer: loader, severity: warning}
            exp_annotations:
              summary: "Consumer loader is 20000 messages behind"
              description: "Check that its program runs and acknowledges, before retention drops what it has not read."

  - name: "a cloned disk fires"
    interval: 1m
    input_series:
      - {series: 'peerd_identity_conflicts_total{job="peerd", instance="a"}', values: 0x5 1x30}
    alert_rule_test:
      - {alertname: PeerdIdentityConflict, eval_time: 4m}
      - {alertname: PeerdIdentityConflict, eval_time: 25m}
      - alertname: PeerdIdentityConflict
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: peerd, instance: a, severity: critical}
            exp_annotations:
              summary: "a sees two live peers with one identity"
              description: "A data directory was copied. Stop the copy and start it with an empty --data."
