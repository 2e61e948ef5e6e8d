# Needs the KubeRay operator. Jobs reach it with `compute.cluster: ray://shardfit-head-svc:10001`.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: shardfit
spec:
  headGroupSpec:
    rayStartParams: {num-cpus: "0"} # it takes no work
    template:
      spec:
        serviceAccountName: shardfit
        containers:
          - name: ray
            image: shardfit:latest
            # Not `envFrom`, which KubeRay does not pass on to the container that awaits the head.
            env: &token
              - {name: RAY_AUTH_MODE, value: token}
              - name: RAY_AUTH_TOKEN
                valueFrom: {secretKeyRef: {name: shardfit, key: RAY_AUTH_TOKEN}}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: client, containerPort: 10001}
            resources:
              limits: {cpu: "2", memory: 8Gi}
            securityContext: &unprivileged
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
              runAsNonRoot: true
              seccompProfile: {type: RuntimeDefault}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: shardfit
          containers:
            - name: ray
              image: shardfit:latest
              env: *token
              resources:
                limits: {cpu: "8", memory: 32Gi}
              securityContext: *unprivileged
    - groupName: gpu
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: shardfit
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray
              image: shardfit:cuda
              env: *token
              resources:
                limits: {cpu: "8", memory: 64Gi, nvidia.com/gpu: "1"}
              securityContext: *unprivileged
