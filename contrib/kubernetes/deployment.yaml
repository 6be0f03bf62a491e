apiVersion: apps/v1
kind: Deployment
metadata:
  name: postern
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0 # a bad policy stalls the rollout, and the old pods serve on
  selector:
    matchLabels:
      app.kubernetes.io/name: postern
  template:
    metadata:
      labels:
        app.kubernetes.io/name: postern
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # a Service's variables could be read as settings
      terminationGracePeriodSeconds: 35 # more than preStop and the drain together
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: postern
      containers:
        - name: postern
          image: registry.example.com/postern:1 # built from the Containerfile
          args:
            - serve
            - --config=/etc/postern/postern.yaml
            - --listen=0.0.0.0:8877
            - --admin=0.0.0.0:9877
            - --drain-timeout=25s
          ports:
            - name: proxy
              containerPort: 8877
            - name: admin
              containerPort: 9877
          readinessProbe:
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 5
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
          lifecycle:
            # Nodes send new connections for a moment after the pod is withdrawn.
            preStop:
              sleep:
                seconds: 5
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: config
              mountPath: /etc/postern
              readOnly: true
      volumes:
        - name: config
          configMap:
            name: postern
