apiVersion: v1
kind: ServiceAccount
metadata:
  name: worker
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: worker
rules:
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, get, list, watch]
  - apiGroups: [""]
    resources: [pods, pods/log]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: worker
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: worker}
subjects:
  - {kind: ServiceAccount, name: worker}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      serviceAccountName: worker
      containers:
        - name: worker
          image: shardfit:latest
          command: [prefect, worker, start]
          args:
            - --pool=shardfit-kubernetes
            - --type=kubernetes
            - --install-policy=never
            - --base-job-template=/srv/pool/job-template.json
          env:
            - {name: PREFECT_API_URL, value: "http://server:4200/api"}
            - name: PREFECT_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: shardfit, key: PREFECT_API_AUTH_STRING}}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES, value: shardfit}
            # So that a run's Job refers to the password, and does not hold it.
            - name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_NAME
              value: shardfit
            - name: PREFECT_INTEGRATIONS_KUBERNETES_WORKER_API_AUTH_STRING_SECRET_KEY
              value: PREFECT_API_AUTH_STRING
          resources:
            requests: {cpu: 100m, memory: 512Mi}
          volumeMounts:
            - {name: pool, mountPath: /srv/pool}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: pool
          configMap: {name: shardfit-pool}
