# The least that `--via pod` needs. Whoever can make a privileged pod is root on every node, so grant it as you would
# grant root. A cluster's administrator needs none of this, unless Pod Security guards the default namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: nodeproof
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodeproof, namespace: nodeproof}
---
# To choose nodes, and to see who holds their accelerators.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodeproof-pods}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [nodeproof], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: nodeproof-pods, namespace: nodeproof}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, delete, deletecollection]}
  # A WebSocket starts as a GET. From Kubernetes 1.35 it needs `create` too.
  - {apiGroups: [""], resources: [pods/exec], verbs: [get, create]}
  # One Job owns each run's pods, and removes them if the runner dies.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, patch, delete]}
---
# Add your own user or group to both bindings. The second account is that of rbac.yaml, for `recover` and `watch`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodeproof-pods}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodeproof-pods}
subjects:
  - {kind: ServiceAccount, name: nodeproof, namespace: nodeproof}
  - {kind: ServiceAccount, name: nodeproof, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodeproof-pods, namespace: nodeproof}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodeproof-pods}
subjects:
  - {kind: ServiceAccount, name: nodeproof, namespace: nodeproof}
  - {kind: ServiceAccount, name: nodeproof, namespace: kube-system}
