"""Reading that scales with cores: once it keeps the interpreter busy, each thread hands it to a process of its own.

These are plain subprocesses, since multiprocessing would run a caller's script again in each, and would pass all
the pixels through one thread.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..core.errors import ImageError, MafError
from .pixels import Reader

_PIPE_BYTES = 1 << 20
_SECONDS_TO_START = 0.25


class Workers:
    """`read_all` as in `Reader`, for several threads at once. Close it to stop the processes."""

    def __init__(self, reader: Reader, threads: int) -> None:
        self._reader, self._threads = reader, threads
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._began, self._reading, self._files = time.perf_counter(), 0.0, 0

    def read_all(self, paths: Sequence[str]) -> tuple[np.ndarray, dict[int, ImageError]]:
        if self._threads > 1 and all(isinstance(path, str) for path in paths) and self._busy():
            return self._ask(paths)
        began = time.perf_counter()
        result = self._reader.read_all(paths)
        self._reading += time.perf_counter() - began
        self._files += len(paths)
        return result

    def _busy(self) -> bool:
        """Whether reading has taken most of one core, for long enough to pay for starting processes."""
        enough = max(_SECONDS_TO_START, 0.6 * (time.perf_counter() - self._began))
        return bool(self._processes) or (self._reading > enough and self._files > 200)

    def _ask(self, paths: Sequence[str]) -> tuple[np.ndarray, dict[int, ImageError]]:
        request: list[object] = [paths]
        if not hasattr(self._own, "process"):
            self._processes.append(started := _start())
            vars(self._own)["process"] = started
            request.insert(0, self._reader)
        process: Any = vars(self._own)["process"]
        try:
            process.stdin.write(b"".join(map(pickle.dumps, request)))
            process.stdin.flush()
            shape, dtype, errors = pickle.load(process.stdout)
            pixels = np.empty(shape, dtype)
            if pixels.size and process.stdout.readinto(pixels.data.cast("B")) != pixels.nbytes:
                raise EOFError
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            raise MafError(
                f"A reading process died (status {process.wait()}) on the files from {paths[0]}. "
                "If memory ran out, try fewer --threads."
            ) from error
        return pixels, errors

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()


def _start() -> "subprocess.Popen[bytes]":
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-P", "-m", __name__]
    pipe = subprocess.PIPE
    # In a session of its own, it leaves Ctrl-C to the parent; it ends when its input closes.
    return subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=environment, pipesize=_PIPE_BYTES, start_new_session=True
    )


def _serve() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a decoder prints must not land among the pixels.
    with suppress(EOFError, BrokenPipeError):
        reader: Reader = pickle.load(requests)
        while True:
            pixels, errors = reader.read_all(pickle.load(requests))
            pickle.dump((pixels.shape, pixels.dtype.name, errors), replies)
            replies.write(pixels.data)
            replies.flush()
    os._exit(0)  # An ordinary exit would try again to flush a broken pipe.


if __name__ == "__main__":
    _serve()
