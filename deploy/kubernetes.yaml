# Three replicas of a model behind a router. Put the names of your own two images in.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: diecast
spec:
  replicas: 3
  # A rollout needs no spare GPU.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app: diecast}
  template:
    metadata:
      labels: {app: diecast}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      automountServiceAccountToken: false
      # This covers the drain delay and the longest answer.
      terminationGracePeriodSeconds: 300
      containers:
        - name: model
          image: diecast-model
          args: [serve, --host, 0.0.0.0, --log, json, --drain-delay, "5"]
          env:
            - name: DIECAST_API_KEY
              valueFrom:
                secretKeyRef: {name: diecast, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
          resources:
            # As many as the model's --gpus.
            limits: {nvidia.com/gpu: 1}
          # The port opens once the weights are loaded.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 1
          # /health fails during a drain, which is no reason for a restart.
          livenessProbe:
            httpGet: {path: /metrics, port: http}
            timeoutSeconds: 5
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: diecast
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: diecast}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: diecast-router
spec:
  # Each router has its own record of which replica holds which prefix.
  replicas: 1
  selector:
    matchLabels: {app: diecast-router}
  template:
    metadata:
      labels: {app: diecast-router}
    spec:
      serviceAccountName: diecast-router
      terminationGracePeriodSeconds: 300
      containers:
        - name: router
          image: diecast-router
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          args:
            - --host=0.0.0.0
            - --port=8000
            - --service-discovery
            - --service-discovery-namespace=$(NAMESPACE)
            - --service-discovery-port=8000
            - --selector=app=diecast
            - --policy=cache_aware
            - --worker-startup-check-interval=1
            - --health-check-interval-secs=1
            - --health-failure-threshold=1
            - --health-success-threshold=1
            - --cb-failure-threshold=2
            - --cb-timeout-duration-secs=2
          ports:
            - {name: http, containerPort: 8000}
          readinessProbe:
            httpGet: {path: /readiness, port: http}
          livenessProbe:
            httpGet: {path: /liveness, port: http}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: diecast
spec:
  selector: {app: diecast-router}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: diecast-router
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: diecast-router
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: diecast-router
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: diecast-router}
subjects:
  - {kind: ServiceAccount, name: diecast-router}
