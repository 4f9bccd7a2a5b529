# For `promtool test rules`. An entry without `exp_alerts` expects silence.
rule_files: [../services/prometheus/alerts.yml]
evaluation_interval: 15s

tests:
  - name: ServiceDown
    interval: 15s
    input_series:
      - {series: 'up{job="jigless", service="pose"}', values: 1x3 0x2 1x8 0x20}
    alert_rule_test:
      - {eval_time: 2m, alertname: ServiceDown}
      - eval_time: 6m
        alertname: ServiceDown
        exp_alerts:
          - exp_labels: {severity: critical, job: jigless, service: pose}
            exp_annotations: {summary: "The pose service does not answer."}
  - name: ServiceRestarting
    interval: 15s
    input_series:
      - {series: 'process_start_time_seconds{job="jigless", service="pose"}', values: 1x7 2x7 3x7 4x7}
    alert_rule_test:
      - {eval_time: 5m, alertname: ServiceRestarting}
      - eval_time: 7m
        alertname: ServiceRestarting
        exp_alerts:
          - exp_labels: {severity: warning, job: jigless, service: pose}
            exp_annotations: {summary: "The pose service keeps restarting; its log says why."}
  - name: ModelsDiffer
    interval: 15s
    input_series:
      - {series: 'jigless_model_info{service="pose", model="a"}', values: 1x60}
      - {series: 'jigless_model_info{service="detection", model="a"}', values: 1x19 stale}
      - {series: 'jigless_model_info{service="detection", model="b"}', values: _x20 1x40}
    alert_rule_test:
      - {eval_time: 6m, alertname: ModelsDiffer}
      - eval_time: 8m
        alertname: ModelsDiffer
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Detection and pose hold different models; their logs say why."}
  - name: FramesFailing
    interval: 15s
    input_series:
      - {series: 'jigless_requests_total{service="gateway", outcome="ok"}', values: 0+400x60}
      - {series: 'jigless_requests_total{service="gateway", outcome="unavailable"}', values: 0+10x20 200+200x40}
    alert_rule_test:
      - {eval_time: 5m, alertname: FramesFailing}
      - eval_time: 10m
        alertname: FramesFailing
        exp_alerts:
          - exp_labels: {severity: critical, outcome: unavailable}
            exp_annotations: {summary: "Over a tenth of frames end as unavailable."}
  - name: FramesSlow
    interval: 15s
    input_series:
      - {series: 'jigless_frame_seconds_bucket{le="0.5"}', values: 0+100x32 3200+0x40}
      - {series: 'jigless_frame_seconds_bucket{le="1.0"}', values: 0+100x73}
      - {series: 'jigless_frame_seconds_bucket{le="+Inf"}', values: 0+100x73}
    alert_rule_test:
      - {eval_time: 8m, alertname: FramesSlow}
      - eval_time: 16m
        alertname: FramesSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "Results take over half a second, which is nearly too slow to check steps."}
  - name: RecordFailing
    interval: 15s
    input_series:
      - {series: 'jigless_record_failures_total{service="gateway"}', values: 0x8 1x40}
    alert_rule_test:
      - {eval_time: 1m, alertname: RecordFailing}
      - eval_time: 3m
        alertname: RecordFailing
        exp_alerts:
          - exp_labels: {severity: critical, service: gateway}
            exp_annotations: {summary: "The record cannot be written, so no step can pass."}
      - {eval_time: 9m, alertname: RecordFailing}
  - name: RecordDiskLow
    interval: 15s
    input_series:
      - {series: 'jigless_record_free_bytes{service="gateway"}', values: 5e9x12 5e8x12}
      - {series: 'jigless_record_free_bytes{service="pose"}', values: 0x25}
    alert_rule_test:
      - {eval_time: 3m, alertname: RecordDiskLow}
      - eval_time: 5m
        alertname: RecordDiskLow
        exp_alerts:
          - exp_labels: {severity: warning, service: gateway}
            exp_annotations: {summary: "The record's disk has under 1 GB free."}
