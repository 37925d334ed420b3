# An indexed Job that measures the network between its pods, and trains only if that succeeds.
# docs/cluster.md explains it. Replace the images and the RDMA resource with your own, and then:
#
#   kubectl create secret generic rdmalens --from-literal=key="$(openssl rand -hex 32)"
#   kubectl apply -f cluster-job.yaml
#   kubectl logs -c rdmalens -l job-name=train,batch.kubernetes.io/job-completion-index=0 --tail=-1
apiVersion: v1
kind: Service
metadata:
  name: train-pods
spec:
  clusterIP: None
  # A pod is not ready while its init containers run. Without this, it would have no name in DNS.
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  # All pods must run at once. Change RDMALENS_PODS and --nnodes together with these two.
  completions: 4
  parallelism: 4
  # A failed pod is not started again, since the others would be gone. Unlike `backoffLimit: 0`,
  # this does not delete the other pods, so the first pod finishes its report and keeps its log.
  # It is stable from Kubernetes 1.33.
  backoffLimitPerIndex: 0
  podFailurePolicy:
    rules:
      # Training cannot go on without one of its pods, so that does end the whole Job.
      - action: FailJob
        onExitCodes:
          containerName: train
          operator: NotIn
          values: [0]
  template:
    spec:
      # With the Service of this name, the pods are train-0.train-pods, train-1.train-pods and so on.
      subdomain: train-pods
      restartPolicy: Never
      affinity:
        # Two pods on one node would measure no wire between them.
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  job-name: train
      initContainers:
        - name: rdmalens
          # It needs rdmalens, libibverbs with the adapter's provider, and librdmacm.
          image: your-rdmalens-image
          command: [rdmalens, cluster, --quick]
          env:
            - name: RDMALENS_PODS
              value: "4"
            - name: RDMALENS_KEY
              valueFrom:
                secretKeyRef:
                  name: rdmalens
                  key: key
            # The report then names nodes, and not pods.
            - name: RDMALENS_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          # The check must get the same devices and rights as the training.
          securityContext: &rdma-rights
            capabilities:
              add: [IPC_LOCK]
          resources: &rdma-devices
            limits:
              rdma/your-devices: 1
      containers:
        - name: train
          image: your-training-image
          command:
            - sh
            - -c
            - exec torchrun --nnodes 4 --node-rank "$JOB_COMPLETION_INDEX" --master-addr train-0.train-pods --nproc-per-node auto train.py
          securityContext: *rdma-rights
          resources: *rdma-devices
