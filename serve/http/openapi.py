"""The routes in OpenAPI, and as a page. The usual viewers load scripts from another host, so the page is our own."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...evaluation.pages import render

_TEXT, _NUMBER = {"type": "string"}, {"type": "number"}
_FILE = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
_REFUSALS = {
    "400": "The image or the tensor cannot be used.",
    "413": "The body is over --max-body, or it has more images than --max-batch.",
    "503": "The queue is full. Try again after Retry-After seconds.",
}


def description(has_token: bool) -> dict[str, Any]:
    """It says nothing of the model, so it needs no token."""
    tensor = _object(name=_TEXT, datatype=_TEXT, shape=_list({"type": "integer"}), data=_list({}))
    prediction = _object(label=_TEXT, confidence=_NUMBER, probabilities={"additionalProperties": _NUMBER})
    of_model = {"parameters": [{"name": "model", "in": "path", "required": True, "schema": _TEXT}]}
    classify = _post(
        "Classify one image file, as maf-infer does.",
        "The file itself, in any format that maf-infer reads: curl --data-binary @tile.jpg",
        _FILE,
        "The label, its confidence, and each class's probability.",
        _as_json(prediction),
    )
    infer = _post(
        "Run tensors, by the Open Inference Protocol.",
        "The input pixels: in JSON, or as bytes after as much JSON as Inference-Header-Content-Length says.",
        _as_json(_object(inputs=_list(tensor))) | _FILE,
        "The output probabilities, and unfamiliarity if the model measures it.",
        _as_json(_object(model_name=_TEXT, outputs=_list(tensor))) | _FILE,
    )
    paths = {
        "/classify": classify,
        "/v2/models/{model}/infer": infer | of_model,
        "/v2/models/{model}": _get("The model's tensors and classes. Its name is its file's stem.") | of_model,
        "/v2/models/{model}/config": _get("The same, as Triton's config.") | of_model,
        "/v2/models/{model}/ready": _get("200 if this is the model that is served.", security=[]) | of_model,
        "/v2": _get("The server's version, and the protocol's extensions that it has."),
        "/v2/health/live": _get("200 while the server runs.", security=[]),
        "/v2/health/ready": _get("200 once the model is loaded and warm. Until then the port is closed.", security=[]),
        "/metrics": _get("Prometheus metrics: rate, latency, batch size, labels and the unfamiliar share."),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "maf-serve", "version": version("maf-tiles")},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
        "security": [{"token": []}] if has_token else [],
    }


def page(description: dict[str, Any]) -> str:
    return render(Path(__file__).with_name("templates") / "routes.html", title="maf-serve", api=description)


def _get(summary: str, **more: Any) -> dict[str, Any]:
    return {"get": {"summary": summary, "responses": {"200": {"description": summary}}, **more}}


def _post(summary: str, takes: str, body: dict[str, Any], gives: str, answer: dict[str, Any]) -> dict[str, Any]:
    error = _as_json(_object(error=_TEXT))
    refusals = {status: {"description": text, "content": error} for status, text in _REFUSALS.items()}
    responses = {"200": {"description": gives, "content": answer}} | refusals
    request = {"description": takes, "required": True, "content": body}
    return {"post": {"summary": summary, "requestBody": request, "responses": responses}}


def _as_json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties}


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}
