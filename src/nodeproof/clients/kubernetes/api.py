"""Requests, each with a deadline. Replies are decoded into `objects`, many times faster than into the library's."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from nodeproof.clients.kubernetes import credentials
from nodeproof.clients.kubernetes.objects import Node, Page, Pod, Status
from nodeproof.model.errors import BadInput, ServiceError
from nodeproof.model.text import one_line

Item = TypeVar("Item")

SECONDS = 60.0
PAGE = 500
_MOST_PAGES = 2000
_ATTEMPTS = 4
_LONGEST_PAUSE = 5.0
_UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class KubernetesError(ServiceError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status
        """HTTP's, or 0 if there was no answer."""


def path(*parts: str) -> str:
    """Under the core group."""
    return "/api/v1/" + "/".join(quote(part, safe="") for part in parts)


class Api:
    """Threads may share it. It connects at its first request."""

    def __init__(self, kubeconfig: str | Path | None = None) -> None:
        self._files = credentials.locate(kubeconfig)
        self._settings: Any = None
        self._pool: Any = None

    @property
    def server(self) -> str:
        if self._pool is None:
            from kubernetes.client.rest import RESTClientObject

            self._settings = _within_deadline(lambda: credentials.load(self._files), "the credential program")
            self._pool = RESTClientObject(self._settings).pool_manager
        return str(self._settings.host)

    def node(self, name: str) -> Node | None:
        return self.find(path("nodes", name), Node)

    def nodes(self, selector: str = "") -> list[Node]:
        try:
            return list(self._each(path("nodes"), Page[Node], labelSelector=selector))
        except KubernetesError as error:
            if error.status == 400 and selector:
                raise BadInput(f"{selector[:80]!r} is not a label selector: {error}") from None
            raise

    def pods(self, node: str = "") -> Iterator[Pod]:
        """Those that have not finished, on this node or on any."""
        where = f"spec.nodeName={node}" if node else "spec.nodeName!="
        return self._each(path("pods"), Page[Pod], fieldSelector=f"{where},{_UNFINISHED}")

    def find(self, where: str, kind: type[Item]) -> Item | None:
        try:
            return self._decode(self._request("GET", where), kind)
        except KubernetesError as error:
            if error.status == 404:
                return None
            raise

    def patch(self, where: str, body: dict[str, Any], kind: type[Item]) -> Item:
        """A strategic merge: None removes a key, conditions merge by type, and taints are replaced whole."""
        return self._decode(self._request("PATCH", where, body), kind)

    def create(self, where: str, body: dict[str, Any]) -> None:
        self._request("POST", where, body)

    def evict(self, pod: Pod) -> None:
        """Status 429 is a disruption budget's refusal, so it is not tried again here."""
        name, space = pod.metadata.name, pod.metadata.namespace
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name, "namespace": space},
            # A StatefulSet's next pod has the same name, and may be on a good node by now.
            "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
        }
        self._request("POST", path("namespaces", space, "pods", name, "eviction"), eviction, attempts=1)

    def _each(self, where: str, kind: type[Page[Item]], **query: str) -> Iterator[Item]:
        token = ""
        for _ in range(_MOST_PAGES):
            asked = urlencode({**query, "limit": PAGE, "continue": token})
            page = self._decode(self._request("GET", f"{where}?{asked}"), kind)
            yield from page.items or ()
            if not (token := page.metadata.next):
                return
        raise KubernetesError(f"Kubernetes gave over {_MOST_PAGES} pages of {where}")

    def _decode(self, data: bytes, kind: type[Item]) -> Item:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise KubernetesError(f"{self.server} does not answer as Kubernetes does: {error}") from None

    def _request(self, method: str, where: str, body: Any = None, attempts: int = _ATTEMPTS) -> bytes:
        """Only a read is sent again after a fault. A write is, once the server has turned it away as too busy."""
        server, attempt = self.server, 0
        while True:
            attempt += 1
            status, data, pause = _within_deadline(lambda: self._send(method, server + where, body), server)
            if 200 <= status < 300:
                return data
            passing = status == 429 or (method == "GET" and status in (0, 500, 502, 503, 504))
            if not passing or attempt >= attempts:
                raise KubernetesError(_complaint(server, status, data), status)
            time.sleep(min(pause or 0.1 * 2**attempt, _LONGEST_PAUSE))

    def _send(self, method: str, url: str, body: Any) -> tuple[int, bytes, float]:
        from urllib3.exceptions import HTTPError

        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "Content-Type": kind}
        headers["User-Agent"] = "nodeproof"
        data = None if body is None else msgspec.json.encode(body)
        try:
            # This also renews a token that has expired.
            headers |= {auth["key"]: auth["value"].strip() for auth in self._settings.auth_settings().values()}
            reply = self._pool.request(method, url, body=data, headers=headers, timeout=SECONDS, retries=False)
        except (HTTPError, OSError) as error:
            return 0, str(error.__cause__ or error).encode(), 0
        except ValueError:  # Its text would quote the token.
            raise BadInput("the Kubernetes token holds characters that no token has") from None
        pause = reply.headers.get("Retry-After", "")
        return reply.status, reply.data, int(pause) if pause.isdecimal() else 0


def _within_deadline(work: Callable[[], Item], who: str) -> Item:
    """A socket's timeout covers neither a credential program nor a reply that trickles."""
    future: Future[Item] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="nodeproof kubernetes", daemon=True).start()
    if not wait([future], SECONDS).done:
        raise KubernetesError(f"Kubernetes: {who} did not answer in {SECONDS:.0f} s")
    return future.result()


def _complaint(server: str, status: int, data: bytes) -> str:
    if not status:
        return f"cannot reach Kubernetes at {server}: {one_line(data.decode())}"
    try:
        said = msgspec.json.decode(data, type=Status)
        text = " ".join([said.message, *(c.message for c in said.details.causes if c.message not in said.message)])
    except msgspec.DecodeError:
        text = data[:2000].decode(errors="replace")
    hint = {401: f" ({server} does not accept the credentials)", 403: " (see deploy/kubernetes/rbac.yaml)"}
    return f"Kubernetes answered {status}: {one_line(text)}{hint.get(status, '')}"
