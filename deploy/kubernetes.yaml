# A run as a job of the Dask operator. Set the image and the run's arguments below, then:
#
#   deploy/make-key.sh key && kubectl create secret tls regionmill-tls --cert key/tls.crt --key key/tls.key
#   kubectl apply -f deploy/kubernetes.yaml
#
# The image's Dask settings demand mutual TLS with that key. See docs/clusters.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: regionmill
spec:
  job:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: &pod-security
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes: &volumes
        - name: tls
          secret: {secretName: regionmill-tls, defaultMode: 288}  # 0440
      containers:
        - name: run
          image: &image example.com/regionmill:latest
          args:
            - regionmill
            - run
            - s3://bucket/train-{000000..001023}.tar
            - s3://bucket/train.zarr
            - --scheduler=$(DASK_SCHEDULER_ADDRESS)
            - --quiet
          env:
            - &scheduler-address  # the operator's own value is a tcp:// address
              name: DASK_SCHEDULER_ADDRESS
              value: tls://regionmill-scheduler:8786
            - name: DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT  # the scheduler may start later
              value: 600s
          envFrom: &storage-credentials
            - secretRef: {name: regionmill-storage, optional: true}
          volumeMounts: &mounts
            - {name: tls, mountPath: /etc/regionmill/tls, readOnly: true}
          securityContext: &container-security
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: "1", memory: 2Gi}

  cluster:
    spec:
      scheduler:
        service:
          type: ClusterIP
          selector:
            dask.org/cluster-name: regionmill
            dask.org/component: scheduler
          ports:
            - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          volumes: *volumes
          containers:
            - name: scheduler
              image: *image
              args:
                - dask
                - scheduler
                - --host=$(POD_IP)
                - --port=8786
                - --protocol=tls
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env:
                - &pod-ip
                  name: POD_IP
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
              ports:
                - {name: tcp-comm, protocol: TCP, containerPort: 8786}
              volumeMounts: *mounts
              securityContext: *container-security
              resources:
                requests: {cpu: "1", memory: 2Gi}

      worker:
        replicas: 16
        spec:
          automountServiceAccountToken: false
          securityContext: *pod-security
          volumes: *volumes
          containers:
            - name: worker
              image: *image
              args:
                - dask
                - worker
                - $(DASK_SCHEDULER_ADDRESS)
                - --name=$(DASK_WORKER_NAME)
                - --host=$(POD_IP)
                - --nthreads=8  # as many as the CPUs below
                - --no-nanny
                - --no-dashboard
                - --dashboard-address=127.0.0.1:0
              env: [*scheduler-address, *pod-ip]
              envFrom: *storage-credentials
              volumeMounts: *mounts
              securityContext: *container-security
              resources:
                requests: {cpu: "8", memory: 12Gi}
                limits: {memory: 12Gi}
---
# Only the job's own pods may reach the scheduler and the workers.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: regionmill
spec:
  podSelector: &own-pods
    matchLabels:
      dask.org/cluster-name: regionmill
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: *own-pods
