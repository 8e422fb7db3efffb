"""A marked node's pods: warning them, and evicting them."""

import hashlib
import time

from nodeproof.clients.kubernetes.api import Api, KubernetesError, path
from nodeproof.clients.kubernetes.objects import Pod
from nodeproof.model.text import one_line, timestamp
from nodeproof.recovery.backend import Mark
from nodeproof.recovery.kubernetes.claims import kind

STUCK_SECONDS = 300
"""A pod that is still listed this long after its grace period has been killed, or its kubelet is dead. Either way
only the repair will clear it."""


def holding(api: Api, node: str) -> list[Pod]:
    """The pods that must leave before a repair."""
    cutoff = time.time() - STUCK_SECONDS
    ends = ((pod, pod.metadata.deletion_timestamp) for pod in api.pods(node) if not pod.stays)
    return [pod for pod, end in ends if end is None or end.timestamp() > cutoff]


def warn(api: Api, pod: Pod, mark: Mark, evict_at: float | None) -> None:
    """The event's name comes from the pod and the mark, so a repeat adds nothing."""
    now, about = time.time(), pod.metadata
    proposed = _as_go_prints(evict_at or now)
    message = f"The pod is proposed to be evicted at {proposed}, reason: {one_line(mark.reason, 600)}"
    if evict_at is None:
        message += " (nodeproof will not evict it)"
    identity = f"{about.uid} {mark.reason} {evict_at is None}"
    event = {
        "metadata": {"name": f"nodeproof.{hashlib.sha256(identity.encode()).hexdigest()[:24]}"},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": "Warning",
        "reason": kind(mark),
        "message": message,
        "source": {"component": "nodeproof", "host": pod.spec.node_name},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }
    try:
        api.create(path("namespaces", about.namespace, "events"), event)
    except KubernetesError as error:
        if error.status not in (404, 409) and not _namespace_is_ending(error):
            raise


def evict(api: Api, node: str) -> str:
    """Asks each pod to leave. Gives those that have not, and why."""
    refusals: dict[str, str] = {}
    before = holding(api, node)
    for pod in before:
        try:
            if pod.metadata.deletion_timestamp is None:
                api.evict(pod)
        except KubernetesError as error:
            # 404 and 409: it has gone. 429: a budget. 500: two budgets, which the server will not choose between.
            if error.status not in (404, 409, 429, 500) and not _namespace_is_ending(error):
                raise
            refusals[pod.metadata.uid] = str(error).partition(": ")[2]
    left = sorted(holding(api, node) if before else [], key=lambda pod: pod.metadata.uid not in refusals)
    lines = [f"pod {pod.name} ({refusals.get(pod.metadata.uid, 'still stopping')})" for pod in left[:3]]
    return "; ".join(lines) + (f"; and {len(left) - 3} more" if len(left) > 3 else "")


def _namespace_is_ending(error: KubernetesError) -> bool:
    """Nothing can be created in it, evictions included, and its pods are about to be deleted."""
    return error.status == 403 and "being terminated" in str(error)


def _as_go_prints(epoch: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S +0000 UTC", time.gmtime(epoch))
