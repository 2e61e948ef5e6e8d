apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector: {app: server}
  ports:
    - port: 4200
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  strategy: {type: Recreate} # two servers would need Redis between them
  selector:
    matchLabels: {app: server}
  template:
    metadata:
      labels: {app: server}
    spec:
      automountServiceAccountToken: false
      containers:
        - name: server
          image: shardfit:latest
          command: [prefect, --no-prompt, server, start, --host, 0.0.0.0]
          env:
            - name: POSTGRES_PASSWORD
              valueFrom: {secretKeyRef: {name: shardfit, key: POSTGRES_PASSWORD}}
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: shardfit, key: PREFECT_API_AUTH_STRING}}
            - name: PREFECT_SERVER_DATABASE_CONNECTION_URL
              value: postgresql+asyncpg://prefect:$(POSTGRES_PASSWORD)@postgres/prefect
            - {name: PREFECT_SERVER_UI_API_URL, value: /api}
          readinessProbe:
            httpGet: {path: /api/ready, port: 4200}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
