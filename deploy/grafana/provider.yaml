apiVersion: 1
providers:
  - name: peerd
    type: file
    options:
      path: /etc/grafana/dashboards
