apiVersion: v1
kind: Service
metadata:
  name: postgres
spec:
  selector: {app: postgres}
  ports:
    - port: 5432
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
spec:
  serviceName: postgres
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsUser: 999, runAsGroup: 999, fsGroup: 999, fsGroupChangePolicy: OnRootMismatch}
      containers:
        - name: postgres
          image: postgres:17
          env:
            - {name: PGDATA, value: /var/lib/postgresql/data/prefect}
            - {name: POSTGRES_USER, value: prefect}
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: shardfit, key: POSTGRES_PASSWORD}}
          readinessProbe:
            exec:
              command: [pg_isready, --host, 127.0.0.1, --username, prefect]
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
