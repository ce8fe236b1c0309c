"""Fresh starts of maf-infer, counting those that hang: python benchmarks/starts.py [STARTS]

A race at first use shows only in a new process, and more often on a busy machine, so three run at a time.
"""

import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from maf.workflows.synthetic import draw_scene, draw_tiles

COMMAND = [Path(sys.executable).with_name("maf-infer"), Path(__file__).parents[1] / "tests/stored/format-1/model.onnx"]
SECONDS_TO_HANG = 30


def start(work: Path, number: int) -> str:
    """Jobs of JPEG, PNG and TIFF tiles and of a scene take turns. Every fifth runs on ONNX Runtime."""
    jobs = [[work / "jpg"], [work / "png"], [work / "tif"], [work / "scene.tif", "--map", work / f"{number}.tif"]]
    backend = "openvino" if number % 5 else "onnxruntime"
    command = [*COMMAND, *jobs[number % len(jobs)], "--backend", backend, "--threads", "2"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS_TO_HANG)
    except subprocess.TimeoutExpired:
        return "hung"
    return f"failed: {done.stderr}" if done.returncode else "ended"


def main(starts: int) -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(3) as pool:
        work = Path(folder)
        for kind in ("jpg", "png", "tif"):
            draw_tiles(work / kind, 16, 0, suffix=f".{kind}")
        draw_scene(work / "scene.tif", 0, 8, 8)
        endings = Counter(pool.map(lambda number: start(work, number), range(starts)))
    print(dict(endings))
    sys.exit(endings["ended"] != starts)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
