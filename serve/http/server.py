"""The server's life: it takes its port, loads the model, answers, and on SIGTERM finishes what it has begun."""

import signal
import socket
from contextlib import closing

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...core.console import log
from ...core.errors import MafError
from ...core.stored import name_of
from ...runtime.predictor import Predictor
from ...runtime.shipped import find_model
from .app import application
from .batching import Batcher
from .metrics import Metrics
from .options import ServeOptions

_SECONDS_TO_DRAIN = 25  # Kubernetes kills after 30.
_SECONDS_IDLE = 75  # Longer than a load balancer's 60, which would else send to a closing connection.
_MOST_CONNECTIONS = 8192
_MOST_HEAD_BYTES = 1 << 19


def serve(source: str, options: ServeOptions, token: str | None) -> None:
    predictor, name = Predictor(find_model(source), options.runtime, options.imagery), name_of(source)
    predictor.require_tile_model()
    metrics = Metrics()
    with (
        _bound(options.host, options.port) as listener,
        closing(Batcher(predictor, options.limits, metrics)) as batcher,
    ):
        config = uvicorn.Config(
            application(name, predictor, batcher, metrics, options.limits, token),
            http=_BoundedHeads,
            ws="none",
            lifespan="off",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            limit_concurrency=_MOST_CONNECTIONS,
            timeout_keep_alive=_SECONDS_IDLE,
            timeout_graceful_shutdown=_SECONDS_TO_DRAIN,
        )
        server = uvicorn.Server(config)
        for stop in (signal.SIGTERM, signal.SIGINT):  # uvicorn raises it again once drained, which is no failure.
            signal.signal(stop, server.handle_exit)
        listener.listen()
        host, port = listener.getsockname()[:2]
        log.info(f"Serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}. /docs describes it.")
        server.run([listener])


def _bound(host: str, port: int) -> socket.socket:
    """Before the model loads, which can take minutes, so that a port in use is told at once."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise MafError(f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host.") from error
    return listener


class _BoundedHeads(HttpToolsProtocol):
    """uvicorn's fast parser would keep a request's headers however long they grow."""

    _head_bytes: int | None = 0

    def data_received(self, data: bytes | memoryview) -> None:
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > _MOST_HEAD_BYTES:
                self.send_400_response("The request's headers are too long.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()
