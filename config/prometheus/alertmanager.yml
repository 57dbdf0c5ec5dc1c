# Put your own pager and ticket queue under `receivers`. If you merge this into a file of your own,
# keep the grouping and the inhibition: they are what makes one bypass page once (docs/alerting.md).
templates: [alertmanager.tmpl]

route:
  receiver: ticket
  group_by: [alertname, store, host]
  group_wait: 30s
  group_interval: 5m
  repeat_interval: 24h
  routes:
    - matchers: [severity="page"]
      receiver: page
      group_wait: 10s
      group_interval: 1m
      repeat_interval: 4h

inhibit_rules:
  # sidewatch pushed the bypass, and was gone before a scrape could tell Prometheus so.
  # By finding: an inhibition also works while it is silenced, and must hide no other bypass.
  - source_matchers: [alertname="SidewatchBypassWrite", source="push", severity="page"]
    target_matchers: [alertname="SidewatchBypassWrite", source="rule", push="on"]
    equal: [store, host, finding]
  # The other pages are one for a store, whichever way they come.
  - source_matchers: [alertname=~"Sidewatch.+", alertname!="SidewatchBypassWrite", source="push"]
    target_matchers: [alertname=~"Sidewatch.+", source=""]
    equal: [alertname, store]

receivers:
  - name: page
    webhook_configs:
      - url: http://127.0.0.1:9095/page
        # A bypass alert ends because time has passed, which must not close the incident.
        send_resolved: false
    # slack_configs:
    #   - api_url_file: /etc/alertmanager/slack-url
    #     channel: "#on-call"
    #     title: '{{ template "sidewatch.slack.title" . }}'
    #     text: '{{ template "sidewatch.slack.text" . }}'
    # pagerduty_configs:
    #   - routing_key_file: /etc/alertmanager/pagerduty-key
    #     description: '{{ template "sidewatch.title" . }}'
    #     details: {what_to_do: '{{ template "sidewatch.text" . }}'}
    #     send_resolved: false
  - name: ticket
    webhook_configs:
      - url: http://127.0.0.1:9095/ticket
        send_resolved: false
