"""maf-serve beside its peers: python benchmarks/serving.py MODEL.onnx TILES [PEER=PYTHON...]

TILES is a folder of JPEG files of the model's size. A PEER is fastapi, litserve or mlserver, and its PYTHON one that
has it with onnxruntime and pillow. The callers are wrk's, which is in Debian. They share the server's cores.
"""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import parts
import psutil
from page import write_table
from stopwatch import BIN

from maf.serve import Classifier

CALLERS, SECONDS = 32, 8
SCRIPT = """
wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", io.open("%s", "rb"):read("*a"), "%s"
done = function(summary, latency)
  print(summary.requests, summary.duration / 1e6, summary.errors.status, latency:percentile(50), latency:percentile(99))
end
"""


class Load(NamedTuple):
    requests: float
    seconds: float
    refused: float
    median: float
    slowest: float

    def __str__(self) -> str:
        assert not self.refused
        return f"{self.requests / self.seconds:,.0f} | {self.median / 1000:.1f} | {self.slowest / 1000:.1f}"


def load(url: str, body: bytes, callers: int, seconds: int) -> Load:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "body").write_bytes(body)
        kind = "application/json" if body.startswith(b"{") else "application/octet-stream"
        Path(folder, "post.lua").write_text(SCRIPT % (Path(folder, "body"), kind))
        command = ["wrk", "-t1", f"-c{callers}", f"-d{seconds}", "-s", Path(folder, "post.lua"), url]
        return Load(*map(float, subprocess.check_output(command, text=True).splitlines()[-1].split()))


@contextmanager
def started(command: list[object], route: str, body: bytes) -> Iterator[tuple[str, int]]:
    """Its URL and its process, once it has answered. The port is the command's last argument."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, quiet = f"http://127.0.0.1:{port}{route}", subprocess.DEVNULL
    with subprocess.Popen([*map(str, command), str(port)], stdout=quiet, stderr=quiet, process_group=0) as server:
        try:
            while server.poll() is None:
                with suppress(OSError):
                    kind = "application/json" if body.startswith(b"{") else "application/octet-stream"
                    urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": kind}), timeout=30)
                    break
                time.sleep(0.3)
            yield url, server.pid
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def main(model: str, tiles: str, *peers: str) -> None:
    image = next(Path(tiles).rglob("*.jpg")).read_bytes()
    text = base64.b64encode(image).decode()
    tensor = {"name": "image", "shape": [1, 1], "datatype": "BYTES", "data": [text]}
    requests = {
        "fastapi": ("/classify", image),
        "litserve": ("/predict", json.dumps({"image": text}).encode()),
        "mlserver": ("/v2/models/model/infer", json.dumps({"inputs": [tensor]}).encode()),
    }
    ours = [BIN / "maf-serve", model, "--device", "cpu"]
    servers = {
        f"maf-serve, {name}": ([*ours, "--backend", name, "--port"], "/classify", image)
        for name in ("openvino", "onnxruntime")
    }
    for kind, python in (peer.split("=") for peer in peers):
        servers[kind] = [python, Path(__file__).with_name("stock_servers.py"), kind, model], *requests[kind]

    classifier = Classifier(model, device="cpu")
    alone, pixels = classifier.backend(images=1), parts.arrays_for(classifier, 1)
    milliseconds = 1000 / parts.best_rate(300, lambda: [alone.run(pixels) for _ in range(300)])
    rows = [["A folder job; the model alone", f"{parts.files(model, tiles):,.0f}", "", "", f"{milliseconds:.1f}", ""]]
    for name, (command, route, body) in servers.items():
        with started(command, route, body) as (url, pid):
            busy, lone = load(url, body, CALLERS, SECONDS), load(url, body, 1, 2)
            processes = [parent := psutil.Process(pid), *parent.children(recursive=True)]
            memory = sum(each.memory_info().rss for each in processes) / 2**20
            rows.append([name, busy, f"{lone.median / 1000:.1f}", f"{memory:.0f}"])
    header = ["Server", "Requests a second", "Median, ms", "99th percentile, ms", "One caller, ms", "MiB"]
    write_table("The server", header, rows)


def million(model: str, tiles: str) -> None:
    """python benchmarks/serving.py --million MODEL.onnx TILES prints the server's memory as the requests add up."""
    image, done = next(Path(tiles).rglob("*.jpg")).read_bytes(), 0
    with started([BIN / "maf-serve", model, "--port"], "/classify", image) as (url, pid):
        while done < 10**6:
            done += load(url, image, CALLERS, 30).requests
            print(f"{done:,.0f} requests: {psutil.Process(pid).memory_info().rss / 2**20:.0f} MiB", flush=True)


if __name__ == "__main__":
    million(*sys.argv[2:]) if sys.argv[1] == "--million" else main(*sys.argv[1:])
