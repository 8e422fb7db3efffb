"""One set of credentials, and single requests made with it: plain ones, and upgrades to a WebSocket."""

import functools
import ssl
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import unquote, urlsplit

import msgspec

from nodeproof.model.errors import BadInput

if TYPE_CHECKING:
    from websocket import WebSocket

_UPGRADE_SECONDS = 30
_PROTOCOL = "v4.channel.k8s.io"
"""Every server passes it through to the node as it is. Version 5 adds only the closing of standard input."""


class Reply(NamedTuple):
    status: int
    """HTTP's, or 0 if there was no answer."""
    data: bytes = b""
    retry_after: int = 0
    date: str = ""
    stream: "WebSocket | None" = None


class Login:
    def __init__(self, settings: Any) -> None:
        """`settings` is the library's `Configuration`."""
        from kubernetes.client.rest import RESTClientObject

        settings.connection_pool_maxsize = 64
        self.server = str(settings.host)
        self._settings = settings
        self._pool = RESTClientObject(settings).pool_manager
        self._lock = threading.Lock()

    def request(self, method: str, where: str, body: Any, seconds: float) -> Reply:
        from urllib3.exceptions import HTTPError

        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Accept": "application/json", "Accept-Encoding": "gzip", "Content-Type": kind, **self._headers()}
        data = None if body is None else msgspec.json.encode(body)
        try:
            reply = self._pool.request(
                method, self.server + where, body=data, headers=headers, timeout=seconds, retries=False
            )
        except (HTTPError, OSError) as error:
            return Reply(0, str(error.__cause__ or error).encode())
        return Reply(reply.status, reply.data, _retry_after(reply.headers), reply.headers.get("date", ""))

    def upgrade(self, where: str) -> Reply:
        """The library's own `stream` sends no pings, and cannot be shared between threads."""
        import websocket

        try:
            stream = websocket.create_connection(
                f"ws{self.server.removeprefix('http')}{where}",
                _UPGRADE_SECONDS,
                header=self._headers(),
                subprotocols=[_PROTOCOL],
                suppress_origin=True,
                redirect_limit=0,
                skip_utf8_validation=True,
                sslopt={"context": self._tls, "server_hostname": self._settings.tls_server_name},
                **self._proxy(),
            )
        except websocket.WebSocketBadStatusException as error:
            return Reply(error.status_code, error.resp_body or b"", _retry_after(error.resp_headers or {}))
        except websocket.WebSocketTimeoutException:
            return Reply(504, f"the node's kubelet did not answer in {_UPGRADE_SECONDS} s".encode())
        except (websocket.WebSocketException, OSError) as error:
            return Reply(0, str(error).encode())
        return Reply(101, stream=stream)

    def _headers(self) -> dict[str, str]:
        with self._lock:  # This also renews a token that is known to have expired.
            found = {auth["key"]: auth["value"].strip() for auth in self._settings.auth_settings().values()}
        if not all(value.isascii() and value.isprintable() for value in found.values()):
            raise BadInput("the Kubernetes token holds characters that no token has")
        return {"User-Agent": "nodeproof", **found}

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        settings = self._settings
        context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Older clusters' authorities fail it.
        if not settings.verify_ssl:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
        return context

    def _proxy(self) -> dict[str, Any]:
        """The way that plain requests take."""
        if not getattr(self._pool, "proxy", None) and not getattr(self._pool, "proxy_url", None):
            return {"http_proxy_host": "unused.invalid", "http_no_proxy": ["*"]}  # Else it reads the environment.
        proxy = urlsplit(self._settings.proxy)
        return {
            "proxy_type": proxy.scheme if proxy.scheme.startswith("socks") else "http",
            "http_proxy_host": proxy.hostname,
            "http_proxy_port": proxy.port or 80,
            "http_proxy_auth": (unquote(proxy.username), unquote(proxy.password or "")) if proxy.username else None,
        }


def _retry_after(headers: Mapping[str, str]) -> int:
    seconds = headers.get("retry-after", "")
    return int(seconds) if seconds.isdecimal() else 0
