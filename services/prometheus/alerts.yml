groups:
  - name: jigless
    rules:
      - alert: ServiceDown
        expr: up{job="jigless"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.service }} service does not answer."}
      - alert: ServiceRestarting
        expr: changes(process_start_time_seconds{job="jigless"}[15m]) >= 3
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.service }} service keeps restarting; its log says why."}
      - alert: ModelsDiffer
        expr: count(count by (model) (jigless_model_info)) > 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Detection and pose hold different models; their logs say why."}
      - alert: FramesFailing
        expr: >-
          sum by (outcome) (rate(jigless_requests_total{service="gateway", outcome!="ok"}[2m]))
          / ignoring (outcome) group_left sum(rate(jigless_requests_total{service="gateway"}[2m])) > 0.1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Over a tenth of frames end as {{ $labels.outcome }}."}
      - alert: FramesSlow
        expr: histogram_quantile(0.95, sum by (le) (rate(jigless_frame_seconds_bucket[2m]))) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Results take over half a second, which is nearly too slow to check steps."}
      - alert: RecordFailing
        expr: increase(jigless_record_failures_total{service="gateway"}[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "The record cannot be written, so no step can pass."}
      - alert: RecordDiskLow
        expr: jigless_record_free_bytes{service="gateway"} < 1e9
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The record's disk has under 1 GB free."}
