# Prefect with PostgreSQL, a worker that makes a pod for each run, and Ray. See docs/infra.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: shardfit
resources:
  - namespace.yaml
  - postgres.yaml
  - server.yaml
  - worker.yaml
  - ray.yaml
configMapGenerator:
  - name: shardfit-pool
    files: [job-template.json]
