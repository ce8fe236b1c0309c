"""Graphs as OpenVINO compiled them, kept for the next start. Compiling takes longer than a job of a thousand tiles.

OpenVINO's own cache would read and convert the model again to find its entry, and would grow without end.
"""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...core.files import cache_folder, write

_MOST_KEPT, _LARGEST_MODEL = 8, 256 << 20


def compiled_once(
    openvino: Any, core: Any, model: Path, batch: int, settings: dict[str, Any], compile_it: Callable[[], Any]
) -> Any:
    """A cache that cannot be read or written costs time, and nothing else."""
    stored, status = None, model.stat()
    if status.st_size > _LARGEST_MODEL:
        return compile_it()
    file = str(model.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    key = file, batch, settings, openvino.__version__, processor, os.environ.get("ONEDNN_MAX_CPU_ISA")
    with suppress(OSError, RuntimeError, ValueError):
        stored = cache_folder() / "compiled" / hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        os.utime(stored)
        content = openvino.Tensor(np.memmap(stored, np.uint8, "c"))  # A copy, since the weights stay in it.
        return core.import_model(content, "CPU", settings)
    compiled = compile_it()
    with suppress(OSError, RuntimeError):
        if stored:
            stored.parent.mkdir(exist_ok=True)
            write(stored, compiled.export_model().getvalue())
            for unused in sorted(stored.parent.glob("[!.]*"), key=os.path.getmtime)[:-_MOST_KEPT]:
                unused.unlink()
    return compiled
