# The least that `--nodes k8s:...`, `nodeproof recover` and `nodeproof watch --recover` need.
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeproof, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeproof}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeproof}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeproof}
subjects: [{kind: ServiceAccount, name: nodeproof, namespace: kube-system}]
---
# The breaker's count: when each node was last taken out of service.
apiVersion: v1
kind: ConfigMap
metadata: {name: nodeproof-breaker, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeproof, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [nodeproof-breaker], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeproof, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeproof}
subjects: [{kind: ServiceAccount, name: nodeproof, namespace: kube-system}]
