# Every other pod of the namespace can reach the proxy and nothing else. That
# includes DNS, whose queries would carry data out.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-through-postern
spec:
  podSelector:
    matchExpressions:
      - key: app.kubernetes.io/name
        operator: NotIn
        values: [postern]
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: postern
      ports:
        - protocol: TCP
          port: 8877
---
# The proxy serves this namespace, and its metrics the namespace "monitoring".
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: postern
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: postern
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - protocol: TCP
          port: 8877
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - protocol: TCP
          port: 9877
  egress:
    - {} # the allowlist decides, also in a namespace that denies by default
