# The name gives pods EGRESS_PROXY_SERVICE_HOST, so they need no DNS. "postern"
# would give them POSTERN_* variables, where postern looks for its settings.
apiVersion: v1
kind: Service
metadata:
  name: egress-proxy
spec:
  selector:
    app.kubernetes.io/name: postern
  ports:
    - name: proxy
      port: 8877
      targetPort: proxy
