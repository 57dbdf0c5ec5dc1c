# For the Prometheus Operator. Add the labels that your Prometheus's podMonitorSelector asks for.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sidewatch
spec:
  selector:
    matchLabels:
      sidewatch: sidecar
  podMetricsEndpoints:
    - port: sidewatch
      interval: 15s
      relabelings:
        # The alert rules go by this job name.
        - {action: replace, targetLabel: job, replacement: sidewatch}
        # A page then names the pod to run `sidewatch findings` in.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
