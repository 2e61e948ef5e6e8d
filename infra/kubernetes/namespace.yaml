apiVersion: v1
kind: Namespace
metadata:
  name: shardfit
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
# Of flow runs and Ray nodes. To reach S3 by a cloud role, and not by keys, bind the role to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: shardfit
  namespace: shardfit
automountServiceAccountToken: false
---
# JAX's coordinator and its collectives ask for no password, so only this namespace may connect.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-from-inside
  namespace: shardfit
spec:
  podSelector: {}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
