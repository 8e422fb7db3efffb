"""The breaker's count, which must outlive a node's marks and the node itself: a ConfigMap with a key for each node."""

import time

from nodeproof.clients.kubernetes.api import Api, path
from nodeproof.clients.kubernetes.objects import ConfigMap
from nodeproof.model.errors import ServiceError
from nodeproof.recovery import breaker
from nodeproof.recovery.backend import SCHEMA, Stored

NAMESPACE, NAME = "kube-system", "nodeproof-breaker"
_PATH = path("namespaces", NAMESPACE, "configmaps", NAME)


def read(api: Api) -> dict[str, int]:
    found = api.find(_PATH, ConfigMap)
    return {
        node: Stored.decode(text, f"{node} in the ConfigMap {NAMESPACE}/{NAME}").counted
        for node, text in (found.data if found else {}).items()
    }


def write(api: Api, node: str, when: int) -> None:
    """The shipped role may not create it, as no rule can limit that right to one name. An administrator's may."""
    data: dict[str, str | None] = {
        name: None for name, counted in read(api).items() if time.time() - counted > 24 * breaker.WINDOW
    }
    data[node] = Stored(SCHEMA, counted=when).encode() if when else None
    if api.find(_PATH, ConfigMap) is None:
        try:
            api.create(path("namespaces", NAMESPACE, "configmaps"), {"metadata": {"name": NAME}})
        except ServiceError:
            if api.find(_PATH, ConfigMap) is None:
                raise
    api.patch(_PATH, {"data": data}, ConfigMap)
