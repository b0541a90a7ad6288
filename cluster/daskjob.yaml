# Kubernetes, with the Dask operator installed: kubectl apply -f cluster/daskjob.yaml
# The operator starts the cluster, gives the job and the workers DASK_SCHEDULER_ADDRESS, and removes
# the cluster when the job succeeds or fails. To resume, delete the DaskJob and apply it again.
# The `reco` service account must have access to the bucket.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: reco
spec:
  job:
    spec:
      serviceAccountName: reco
      # A pod that restarts never counts as failed, and would keep its cluster for ever.
      restartPolicy: Never
      # Fails a job that hangs, or whose image cannot be pulled, after 12 hours.
      activeDeadlineSeconds: 43200
      containers:
        - name: job
          # Built from cluster/Dockerfile.
          image: registry.example.com/reco:latest
          args: [reco, similar, "s3://my-bucket/memberships", -o, "s3://my-bucket/similar"]
          env:
            # New nodes can take a while to come.
            - name: DASK_DISTRIBUTED__SCHEDULER__NO_WORKERS_TIMEOUT
              value: 15 minutes
            - name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT
              value: 5 minutes
          resources:
            requests: { cpu: 500m, memory: 2G }
  cluster:
    spec:
      worker:
        replicas: 8
        spec:
          serviceAccountName: reco
          containers:
            - name: worker
              image: registry.example.com/reco:latest
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1", --memory-limit, 10GB]
              resources:
                # The disk holds the cached index.
                requests: { cpu: "1", memory: 10G, ephemeral-storage: 20G }
                limits: { memory: 10G }
      scheduler:
        spec:
          containers:
            - name: scheduler
              image: registry.example.com/reco:latest
              args: [dask, scheduler]
              ports:
                - { name: tcp-comm, containerPort: 8786, protocol: TCP }
                - { name: http-dashboard, containerPort: 8787, protocol: TCP }
              readinessProbe:
                httpGet: { port: http-dashboard, path: /health }
              resources:
                requests: { cpu: 500m, memory: 1G }
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: reco
            dask.org/component: scheduler
          ports:
            - { name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP }
            - { name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP }
