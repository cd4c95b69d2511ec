# An agent in each pod, as a native sidecar (Kubernetes 1.29 or later). The application looks
# services up at 127.0.0.1:7181. Push the image of ./dev image to your registry, then replace both
# images' names and the connect string.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: orders
spec:
  replicas: 2
  selector:
    matchLabels: {app: orders}
  template:
    metadata:
      labels: {app: orders}
    spec:
      # The application's pause, which covers the hold, and then its own shutdown.
      terminationGracePeriodSeconds: 75
      initContainers:
        - name: zkside
          image: registry.example.org/zkside:0.1.0
          restartPolicy: Always
          env:
            - name: ZKSIDE_ZOOKEEPER_CONNECT
              value: zk1:2181,zk2:2181,zk3:2181
            - name: ZKSIDE_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - name: ZKSIDE_SERVICES
              value: "[{name: orders, port: 8080, checks: [{http: /health}]}]"
            - name: ZKSIDE_HOLD
              value: 40s
            - name: ZKSIDE_MONITOR_LISTEN
              value: 0.0.0.0:7182
          ports:
            - {name: monitor, containerPort: 7182}
          # /healthz needs no ZooKeeper, so an outage does not keep pods from starting.
          startupProbe:
            httpGet: {path: /healthz, port: 7182}
            periodSeconds: 1
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: 7182}
            timeoutSeconds: 5
          # A native sidecar gets SIGTERM only after the application has exited, but this hook runs
          # as soon as the pod is deleted. It also runs after a failed liveness probe, so the state
          # is on no volume: the next container must not inherit the drain.
          lifecycle:
            preStop:
              exec:
                command: [zkside, drain, --all]
          resources:
            requests: {cpu: 10m, memory: 32Mi}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      containers:
        - name: orders
          image: registry.example.org/orders:1.10
          ports:
            - {name: http, containerPort: 8080}
          # Goes on serving callers whose lists still have this pod.
          lifecycle:
            preStop:
              exec:
                command: [sleep, "45"]
