# The Collector, set up as near to sidewatch's work as its stock parts come. The benchmark sets the variables.
receivers:
  otlp:
    protocols:
      grpc: {endpoint: "${env:ADDRESS}"}

processors:
  transform:  # The checks of ../rules.py.
    trace_statements:
      - conditions: [span.name == "agent.run"]
        statements:
          - >-
            set(span.attributes["sidewatch.violations"], "run") where not (
            (IsString(span.attributes["task.id"]) or IsInt(span.attributes["task.id"]))
            and IsString(span.attributes["task.kind"])
            and IsString(span.attributes["agent.policy"])
            and IsInt(span.attributes["run.cycle_count"]) and span.attributes["run.cycle_count"] >= 0
            and (span.attributes["result.status"] == "success"
            or (span.attributes["result.status"] == "failure" and span.attributes["result.failure_class"] != nil)))
      - conditions: [span.name == "agent.cycle"]
        statements:
          - >-
            set(span.attributes["sidewatch.violations"], "cycle") where not (
            IsInt(span.attributes["cycle.index"]) and span.attributes["cycle.index"] >= 0)

connectors:
  span_metrics:
    metrics_flush_interval: 1s  # A round waits for these counts.
    dimensions:
      - name: tool.name
      - name: gen_ai.request.model
      - name: result.status
      - name: result.failure_class

extensions:
  file_storage:
    directory: "${env:FOLDER}"
    fsync: true  # sidewatch and the plain receiver also answer only once a request is on disk.

exporters:
  otlp_grpc/spans:
    endpoint: "${env:BACK_END}"
    tls: {insecure: true}
    compression: none
    sending_queue: {storage: file_storage}
  otlp_grpc/metrics:
    endpoint: "${env:METRICS_BACK_END}"
    tls: {insecure: true}
    compression: none

service:
  extensions: [file_storage]
  telemetry:
    metrics: {level: none}
  pipelines:
    traces:
      receivers: [otlp]
      processors: [transform]
      exporters: [otlp_grpc/spans, span_metrics]
    metrics:
      receivers: [span_metrics]
      exporters: [otlp_grpc/metrics]
