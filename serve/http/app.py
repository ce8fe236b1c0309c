"""The routes. Each answers with JSON, also when it refuses: `{"error": "what is wrong, and the remedy"}`."""

import hmac
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
from typing import Any

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from ...core.console import log
from ...core.errors import ImageError, MafError, UsageError, first_line, is_out_of_memory
from ...core.tasks import Decisions, Outputs
from ...imagery.sources import BytesSource
from ...runtime.predictor import Predictor
from ...runtime.triton import model_config
from . import openapi, tensors
from .batching import Batcher
from .bodies import Bodies
from .metrics import Metrics
from .options import Limits

Handler = Callable[[Request], Awaitable[Response]]


def application(
    name: str, predictor: Predictor, batcher: Batcher, metrics: Metrics, limits: Limits, token: str | None
) -> Starlette:
    model, guard = _Model(name, predictor, batcher, metrics, limits), _Guard(name, token, metrics)
    about_server = {"name": "maf-serve", "version": version("maf-tiles"), "extensions": tensors.EXTENSIONS}
    about_model = {"name": name, "versions": ["1"], "platform": predictor.backend().info.runtime}
    about_model |= tensors.describe(predictor.card) | {"parameters": {"classes": predictor.classes}}
    description = openapi.description(has_token=token is not None)

    async def report(_: Request) -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    routes = [guard.route("/classify", model.classify, "POST")]
    for path in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
        routes += [
            guard.route(f"{path}/infer", model.infer, "POST"),
            guard.route(path, _fixed(_json(about_model))),
            guard.route(f"{path}/config", _fixed(_json(model_config(name, predictor.card, limits.images_a_request)))),
            guard.route(f"{path}/ready", _fixed(_json({"name": name, "ready": True})), is_public=True),
        ]
    routes += [
        guard.route("/v2", _fixed(_json(about_server))),
        guard.route("/v2/health/live", _fixed(_json({"live": True})), is_public=True),
        guard.route("/v2/health/ready", _fixed(_json({"ready": True})), is_public=True),
        guard.route("/metrics", report),
        guard.route("/openapi.json", _fixed(_json(description)), is_public=True),
        guard.route("/docs", _fixed(HTMLResponse(openapi.page(description))), is_public=True),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
    app.router.redirect_slashes = False
    return app


class _Model:
    """The two routes that run it."""

    def __init__(self, name: str, predictor: Predictor, batcher: Batcher, metrics: Metrics, limits: Limits) -> None:
        self._name, self._predictor, self._batcher, self._metrics = name, predictor, batcher, metrics
        self._bodies, self._most_images = Bodies(limits), limits.images_a_request

    async def classify(self, request: Request) -> Response:
        if request.headers.get("content-type", "").startswith("multipart/"):
            raise HTTPException(415, "Send the image file itself as the body, as curl --data-binary @tile.jpg does.")
        self._batcher.require_room()
        async with self._bodies.read(request) as body:
            source = BytesSource(body, "The image")
            outputs = await self._batcher.run(lambda: self._predictor.preprocessor.checked_input(source)[None], 1)
        (label,), decisions = self._decided(outputs)
        probabilities = dict(zip(self._predictor.classes, outputs.probabilities[0].tolist(), strict=True))
        return _json({"label": label, "confidence": float(decisions.confidence[0]), "probabilities": probabilities})

    async def infer(self, request: Request) -> Response:
        self._batcher.require_room()
        async with self._bodies.read(request) as body:
            header_length = request.headers.get(tensors.HEADER_LENGTH)
            asked = tensors.TensorRequest(body, header_length, self._predictor.card, self._most_images)
            outputs = await self._batcher.run(asked.pixels, asked.images)
        self._decided(outputs)
        header, binary = asked.reply(self._name, outputs)
        if not binary:
            return Response(header, media_type="application/json")
        return Response(header + binary, 200, {tensors.HEADER_LENGTH: str(len(header))}, "application/octet-stream")

    def _decided(self, outputs: Outputs) -> tuple[list[str], Decisions]:
        """The labels, which are also counted."""
        task, outputs = self._predictor.task, self._predictor.as_asked(outputs)
        decisions = task.withheld(task.decode(outputs.probabilities), outputs.is_unfamiliar)
        self._metrics.count_labels(labels := task.labels(decisions.answers))
        return labels, decisions


class _Guard:
    """What stands around every route: the token, the model's name, errors as answers, and the count."""

    def __init__(self, name: str, token: str | None, metrics: Metrics) -> None:
        self._name, self._token, self._metrics = name, token, metrics

    def route(self, path: str, handler: Handler, method: str = "GET", is_public: bool = False) -> Route:
        async def guarded(request: Request) -> Response:
            began = time.perf_counter()
            try:
                self._admit(request, is_public)
                response = await handler(request)
            except Exception as error:
                response = _refusal(error)
            self._metrics.count_request(path, response.status_code, time.perf_counter() - began)
            return response

        return Route(path, guarded, methods=[method])

    def _admit(self, request: Request, is_public: bool) -> None:
        if self._token and not is_public:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token.encode()):
                remedy = "Send the server's token, as the header Authorization: Bearer TOKEN."
                raise HTTPException(401, remedy, {"WWW-Authenticate": "Bearer"})
        asked = request.path_params
        if asked and (asked["model"], asked.get("version", "1")) != (self._name, "1"):
            only = "" if is_public and self._token else f" The one here is {self._name}, version 1."
            raise HTTPException(404, f"There is no such model.{only}")
        if request.method == "POST" and request.scope["query_string"]:
            raise UsageError("This route takes no query. Options are given to maf-serve when it starts.")


def _refusal(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, UsageError | ImageError | ClientDisconnect):
        return _json({"error": str(error)}, 400)
    if is_out_of_memory(error):
        return _json({"error": "The server ran out of memory. Send a smaller image, or try again."}, 503)
    log.warning(f"A request failed: {type(error).__name__}: {first_line(error)}")
    return _json({"error": str(error) if isinstance(error, MafError) else "The server failed. Its log says why."}, 500)


async def _no_such_route(_: Request, error: Any) -> Response:
    return _json({"error": f"{error.detail}. /docs lists the routes."}, error.status_code, error.headers)


def _json(content: object, status: int = 200, headers: Any = None) -> Response:
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def _fixed(response: Response) -> Handler:
    async def answer(_: Request) -> Response:
        return response

    return answer
