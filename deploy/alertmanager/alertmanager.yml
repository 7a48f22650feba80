route:
  receiver: operators
  group_by: [alertname, queue]
  group_wait: 30s
  routes:
    # Spindle's own alerts lack this label: a fleet in trouble cannot mend itself.
    - receiver: spindle
      matchers: ['remediate = "true"']

receivers:
  # As it stands, alerts show in Alertmanager's own page and go nowhere else. Add
  # your pager, chat or mail here.
  - name: operators

  # Makes one signal of each incident. It needs a token with the submit role in the file
  # "token" here: docs/compose.md has the command.
  - name: spindle
    webhook_configs:
      - url: http://gateway:9470/api/v1/signals/prometheus?queue=default&target=instance&atMostOnce=true&oncePerIncident=true&onResolved=cancel&startWithin=30m
        send_resolved: true
        max_alerts: 0
        http_config:
          authorization:
            credentials_file: /etc/alertmanager/token
