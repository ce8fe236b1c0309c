"""The `maf-serve` command."""

import click

from ...core.command import command
from .options import ServeOptions


@command(
    "maf-serve",
    ServeOptions.declared().values(),
    "  maf-serve model.onnx\n  curl --data-binary @tile.jpg http://127.0.0.1:8000/classify",
)
@click.argument("model")
def serve_command(model: str, **given: object) -> None:
    """Serve a model over HTTP: image files at /classify, and tensors by the Open Inference Protocol.

    MODEL is an .onnx file, a TensorRT engine, a run folder, or a shipped model. /docs describes every route.
    """
    options = ServeOptions().updated(given)
    token = options.token()
    from .server import serve

    serve(model, options, token)
