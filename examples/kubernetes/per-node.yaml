# One agent on each node. Push the image of ./dev image to your registry, and name it below. Replace
# the connect string, and make the agent's tokens first:
#   kubectl create secret generic zkside \
#     --from-literal=write="$(openssl rand -hex 32)" --from-literal=read="$(openssl rand -hex 32)"
# A pod reaches it at status.hostIP, port 7181, and registers under its own status.podIP:
#   ZKSIDE_AGENT=http://$HOST_IP:7181 ZKSIDE_TOKEN=... \
#     zkside run --name orders --port 8080 --address "$POD_IP" -- ./orders
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: zkside
spec:
  selector:
    matchLabels: {app: zkside}
  # The old agent has to release the state folder and the ports before the new one starts.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app: zkside}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      initContainers:
        # The kubelet makes the folder for root, and fsGroup does not apply to a hostPath.
        # zkside's image has no chown.
        - name: own-state
          image: busybox:1.37
          command: [chown, "7181:7181", /var/lib/zkside]
          securityContext:
            runAsUser: 0
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/zkside}
      containers:
        - name: zkside
          image: registry.example.org/zkside:0.1.0
          env:
            - name: ZKSIDE_ZOOKEEPER_CONNECT
              value: zk1:2181,zk2:2181,zk3:2181
            # A replaced agent leaves the nodes of this node's pods for the next one, which has one
            # session timeout to be pulled and started. 40s is the most that servers usually allow.
            - name: ZKSIDE_ON_STOP
              value: keep
            - name: ZKSIDE_ZOOKEEPER_SESSION_TIMEOUT
              value: 40s
            - name: ZKSIDE_ADDRESS
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - name: ZKSIDE_API_LISTEN
              value: 0.0.0.0:7181
            - name: ZKSIDE_API_TOKEN_FILE
              value: /run/secrets/zkside/write
            - name: ZKSIDE_API_READ_TOKEN_FILE
              value: /run/secrets/zkside/read
            - name: ZKSIDE_MONITOR_LISTEN
              value: 0.0.0.0:7182
          ports:
            - {name: api, containerPort: 7181}
            - {name: monitor, containerPort: 7182}
          livenessProbe:
            httpGet: {path: /healthz, port: 7182}
            timeoutSeconds: 5
          # Holds a roll-out at the first agent that cannot answer look-ups.
          readinessProbe:
            httpGet: {path: /readyz, port: 7182}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: state, mountPath: /var/lib/zkside}
            - {name: socket, mountPath: /run/zkside}
            - {name: tokens, mountPath: /run/secrets/zkside, readOnly: true}
      volumes:
        - name: state
          hostPath: {path: /var/lib/zkside, type: DirectoryOrCreate}
        - name: socket
          emptyDir: {}
        - name: tokens
          secret: {secretName: zkside}
