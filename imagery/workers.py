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

from ..core.errors import MafError
from .preprocessing import Batch, Preprocessor
from .sources import FileSource, Source

_PIPE_BYTES = 1 << 20
_SECONDS_TO_START = 0.4


class ParallelReader:
    """A preprocessor's `batch`, for several threads at once. Close it to stop the processes."""

    def __init__(self, preprocessor: Preprocessor, threads: int) -> None:
        self._preprocessor, self._threads = preprocessor, threads
        self._own = threading.local()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._began, self._reading, self._files = time.perf_counter(), 0.0, 0

    def batch(self, sources: Sequence[Source]) -> Batch:
        if self._threads > 1 and self._busy():
            files = [(source.path, source.name) for source in sources if isinstance(source, FileSource)]
            if len(files) == len(sources):
                return self._ask(files)
        began = time.thread_time()
        result = self._preprocessor.batch(sources)
        self._reading += time.thread_time() - began
        self._files += len(sources)
        return result

    def _busy(self) -> bool:
        """Whether reading has taken most of one core, for long enough to pay for starting processes."""
        enough = max(_SECONDS_TO_START, 0.6 * (time.perf_counter() - self._began))
        return bool(self._processes) or (self._reading > enough and self._files > 200)

    def _ask(self, files: list[tuple[str, str]]) -> Batch:
        request: list[object] = [files]
        if not hasattr(self._own, "process"):
            self._processes.append(started := _start())
            vars(self._own)["process"] = started
            request.insert(0, self._preprocessor)
        process: Any = vars(self._own)["process"]
        try:
            process.stdin.write(b"".join(map(pickle.dumps, request)))
            process.stdin.flush()
            shape, dtype, errors, fingerprints = pickle.load(process.stdout)
            pixels = np.empty(shape, dtype)
            if pixels.size and process.stdout.readinto(pixels.data.cast("B")) != pixels.nbytes:
                raise EOFError
        except (EOFError, BrokenPipeError, pickle.UnpicklingError) as error:
            raise MafError(
                f"A reading process died (status {process.wait()}) on the files from {files[0][1]}. "
                "If memory ran out, try fewer --threads."
            ) from error
        return Batch(pixels, errors, fingerprints)

    def kill(self) -> None:
        """End the reads that are under way, so that their threads need not be waited for."""
        for process in self._processes:
            process.kill()

    def close(self) -> None:
        self.kill()
        for process in self._processes:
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
        preprocessor: Preprocessor = pickle.load(requests)
        while True:
            pixels, errors, fingerprints = preprocessor.batch([FileSource(*each) for each in pickle.load(requests)])
            pickle.dump((pixels.shape, pixels.dtype.name, errors, fingerprints), replies)
            replies.write(pixels.data)
            replies.flush()
    os._exit(0)  # An ordinary exit would try again to flush a broken pipe.


if __name__ == "__main__":
    _serve()
