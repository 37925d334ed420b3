# Runs `rdmalens watch` on every node. Set the image and the node selector first: see
# share/doc/rdmalens/docs/watch-deploy.md.
apiVersion: v1
kind: Namespace
metadata:
  name: rdmalens-watch
  labels:
    # The stricter levels forbid hostNetwork. The pods get no other privilege.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rdmalens-watch
  namespace: rdmalens-watch
  labels:
    app.kubernetes.io/name: rdmalens-watch
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: rdmalens-watch
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # There is no surge, since two pods on one node cannot share the port.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: rdmalens-watch
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "18521"
    spec:
      # A pod's own network namespace would hide the node's interfaces and addresses.
      hostNetwork: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
        # A node without an RDMA device is unhealthy, so add a label that only RDMA nodes have:
        # feature.node.kubernetes.io/rdma.available: "true"
      # GPU nodes are often tainted, and a node that was tainted for a fault must still be watched.
      tolerations:
        - operator: Exists
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: watch
          image: registry.invalid/rdmalens:VERSION
          command: [rdmalens, watch]
          args:
            # Where nodes have IPv6 addresses, write "--metrics=[$(NODE_IP)]:18521".
            - --metrics=$(NODE_IP):18521
            # - --expect-ports=8
            # - --expect-rate=400Gb/s
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
          ports:
            - name: metrics
              containerPort: 18521
          # /healthz is about the node, so no probe uses it. As a liveness probe it would restart
          # watch, which would then forget the fault. As a readiness probe it would let a few bad
          # cables stall a rollout, and take the very nodes that matter out of a Service.
          readinessProbe:
            httpGet:
              path: /
              port: metrics
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 20m
              memory: 32Mi
            limits:
              cpu: 500m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
