"""The HTTP server for /metrics and /healthz."""

import logging
import socket
import threading
from collections.abc import Callable, Iterable
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, make_wsgi_app

from stream_outlier.config.model import MetricsOptions
from stream_outlier.errors import StreamOutlierError

log = logging.getLogger(__name__)


class _QuietRequestHandler(WSGIRequestHandler):
    """A request handler with a timeout and no access log."""

    timeout = 30

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


class MetricsServer(ThreadingMixIn, WSGIServer):
    """A WSGI server on a thread of its own. `check_health` returns a problem, or None."""

    daemon_threads = True

    def __init__(
        self,
        host: str,
        port: int,
        registry: CollectorRegistry,
        check_health: Callable[[], str | None],
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _QuietRequestHandler)
        except OSError as error:
            raise StreamOutlierError(
                f"cannot serve metrics on {host}:{port}: {error.strerror}; "
                "choose another address in metrics.listen"
            ) from error
        self._metrics = make_wsgi_app(registry)
        self._check_health = check_health
        self.set_app(self._route)
        threading.Thread(target=self.serve_forever, args=[0.1], name="metrics", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up or falls silent is no news."""

    def _route(self, request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            page: Iterable[bytes] = self._metrics(request, respond)
            return page
        if request["PATH_INFO"] != "/healthz":
            status, text = "404 Not Found", "try /metrics or /healthz"
        elif problem := self._check_health():
            status, text = "503 Service Unavailable", problem
        else:
            status, text = "200 OK", "ok"
        respond(status, [("Content-Type", "text/plain; charset=utf-8")])
        return [f"{text}\n".encode()]


def try_to_serve(
    configured: MetricsOptions | None,
    registry: CollectorRegistry,
    check_health: Callable[[], str | None],
) -> MetricsServer | None:
    """Start a server. A taken port is an error if the config names it, and otherwise gives None."""
    host, port = (configured or MetricsOptions()).address
    try:
        server = MetricsServer(host, port, registry, check_health)
    except StreamOutlierError as error:
        if configured:
            raise
        log.warning("%s. Going on without metrics", error)
        return None
    shown = f"[{host}]" if ":" in host else host
    log.info("metrics at http://%s:%d/metrics", shown, server.server_port)
    return server
