apiVersion: v1
kind: ConfigMap
metadata:
  name: postern
data:
  postern.yaml: |
    allow:
      - example.com
    # Narrow this to the cluster's pod range. The NetworkPolicy "postern"
    # narrows it to this namespace.
    allow_client: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, "fc00::/7"]
    log: /dev/stdout
