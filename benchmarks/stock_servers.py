"""The peers of maf-serve, as each one's tutorial has it: python benchmarks/stock_servers.py KIND MODEL.onnx PORT

Each decodes with Pillow, and runs the same ONNX file on ONNX Runtime. This file needs nothing of maf-tiles.
"""

import base64
import io
import json
import os
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from PIL import Image

BATCH, SECONDS_TO_FILL = 8, 0.002


@cache
def session() -> Any:
    return onnxruntime.InferenceSession(os.environ["MODEL"], providers=["CPUExecutionProvider"])


def decoded(content: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))


def classified(pixels: np.ndarray) -> list[dict[str, float]]:
    (rows,) = session().run(["probabilities"], {"pixels": pixels})
    return [{"label": int(row.argmax()), "confidence": float(row.max())} for row in rows]


def with_fastapi(port: int) -> None:
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()

    @app.post("/classify")
    def classify(content: bytes = fastapi.Body(media_type="application/octet-stream")) -> dict[str, float]:
        return classified(decoded(content)[None])[0]

    uvicorn.run(app, port=port, log_level="warning")


def with_mlserver(port: int) -> None:
    folder = Path(tempfile.mkdtemp())
    ports = {"http_port": port, "grpc_port": port + 1, "metrics_endpoint": None, "metrics_dir": str(folder)}
    settings = {"host": "127.0.0.1", "debug": False, "parallel_workers": 0} | ports
    model = {"name": "model", "implementation": "stock_servers.MlModel", "max_batch_size": BATCH}
    (folder / "settings.json").write_text(json.dumps(settings))
    (folder / "model-settings.json").write_text(json.dumps(model | {"max_batch_time": SECONDS_TO_FILL}))
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)
    os.chdir(folder)
    os.execv(command := Path(sys.executable).with_name("mlserver"), [command, "start", folder])


if os.environ.setdefault("KIND", sys.argv[1]) == "litserve":
    import litserve

    class LitApi(litserve.LitAPI):
        def setup(self, _: str) -> None:
            session()

        def decode_request(self, request: dict[str, str]) -> np.ndarray:
            return decoded(base64.b64decode(request["image"]))

        def predict(self, images: np.ndarray) -> list[dict[str, float]]:
            return classified(np.stack(images))

    def with_litserve(port: int) -> None:
        api = LitApi(max_batch_size=BATCH, batch_timeout=SECONDS_TO_FILL)
        server = litserve.LitServer(api, accelerator="cpu")
        server.run("127.0.0.1", port, log_level="warning", generate_client_file=False)

elif os.environ["KIND"] == "mlserver":
    import mlserver
    from mlserver.codecs import NumpyCodec

    class MlModel(mlserver.MLModel):
        async def predict(self, payload: Any) -> Any:
            rows = classified(np.stack([decoded(base64.b64decode(each)) for each in payload.inputs[0].data]))
            output = NumpyCodec.encode_output("label", np.array([[row["label"], row["confidence"]] for row in rows]))
            return mlserver.types.InferenceResponse(model_name=self.name, outputs=[output])


if __name__ == "__main__":
    os.environ["MODEL"] = os.path.abspath(sys.argv[2])
    globals()[f"with_{sys.argv[1]}"](int(sys.argv[3]))
