# Watches each node from a pod on it. Apply rbac.yaml first, and name an image that you have built with
# `pip install '.[kubernetes]'` and that has nsenter. The checks' commands run on the host, with the host's tools.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: nodeproof-watch, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodeproof-watch}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodeproof-watch}
    spec:
      serviceAccountName: nodeproof
      priorityClassName: system-node-critical
      hostPID: true
      hostNetwork: true
      # It must stay on a node that it has tainted.
      tolerations: [{operator: Exists}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}]
      containers:
        - name: watch
          image: nodeproof.invalid/your-image
          command: [nodeproof, watch, --nodes=local, --state-dir=/var/lib/nodeproof, --metrics=9477]
          # Without the last, drained nodes are repaired too.
          args: [--recover, --with=kubernetes, --policy=none]
          env: [{name: NODEPROOF_ENTER_HOST, value: "1"}]
          securityContext: {privileged: true}
          resources:
            requests: {cpu: 10m, memory: 128Mi}
          volumeMounts: [{name: state, mountPath: /var/lib/nodeproof}]
      volumes:
        - name: state
          hostPath: {path: /var/lib/nodeproof, type: DirectoryOrCreate}
