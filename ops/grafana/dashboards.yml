apiVersion: 1
providers:
  - name: spile
    type: file
    options:
      path: /etc/grafana/dashboards
