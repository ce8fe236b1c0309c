"""Run the Dockerfile's steps with no container engine: python .ci/dockerfile_steps.py SCRATCH

SCRATCH stands for the image's root, and this machine for its base, whose system packages are left as they are. The
server listens on this machine's own address, as the user who runs this.
"""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
from PIL import Image

ROOT, SCRATCH = Path(__file__).parents[1], Path(sys.argv[1])
TEXT = re.sub(r"(/opt/maf|/source|/tmp/maf-cache)", rf"{SCRATCH}\1", (ROOT / "Dockerfile").read_text())
STEPS = [line.split(" ", 1) for line in TEXT.replace("\\\n", "").splitlines() if line and not line.startswith("#")]
LAST = dict(STEPS)

for folder in re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
    shutil.copytree(ROOT / folder, SCRATCH / "source" / folder, ignore=shutil.ignore_patterns("__pycache__"))
for instruction, command in STEPS:
    if instruction == "RUN" and not command.startswith("apt-get"):
        subprocess.run(command, shell=True, check=True, env=os.environ | {"PIP_COMPILE": "1", "PYTHONPATH": ""})

with socket.create_server(("127.0.0.1", 0)) as free:
    port = str(free.getsockname()[1])
environment = dict(pair.split("=") for pair in os.path.expandvars(LAST["ENV"]).split()) | {"MAF_TOKEN": "token"}
serve = [part.replace("0.0.0.0", "127.0.0.1") for part in json.loads(LAST["ENTRYPOINT"])]
command = [*serve, "--port", port, "eurosat-rgb"]
with subprocess.Popen(command, env=environment, cwd=SCRATCH, stderr=subprocess.PIPE) as server:
    try:
        for line in server.stderr:
            print(line.decode(), end="")
            if line.startswith(b"Serving"):
                break
        health = json.loads(LAST["HEALTHCHECK"].removeprefix("CMD").replace("8000", port))
        subprocess.run(health, check=True, env=environment)
        water = np.random.default_rng(0).normal((38, 60, 88), 0.7, (64, 64, 3))  # One flat colour is unfamiliar.
        Image.fromarray(water.round().astype(np.uint8)).save(sea := io.BytesIO(), "TIFF")
        request = urllib.request.Request(
            f"http://127.0.0.1:{port}/classify", sea.getvalue(), {"Authorization": "Bearer token"}
        )
        assert json.load(urllib.request.urlopen(request))["label"] == "SeaLake"
    finally:
        server.terminate()
sys.exit(server.returncode)
