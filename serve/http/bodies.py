"""The bodies of requests, within limits of size and time. What is past a limit is refused before it is read."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.exceptions import HTTPException
from starlette.requests import Request

from .options import Limits

_SECONDS_TO_SEND = 60
_ANY_HEADER = 32 + zlib.MAX_WBITS  # gzip's, or zlib's.


def busy(cause: str) -> HTTPException:
    return HTTPException(503, f"The server is busy: {cause}. Try again shortly.", {"Retry-After": "1"})


class Bodies:
    """It counts the bytes of all the bodies that are held. Only the event loop uses it."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._held = limits, 0

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        """The body, which counts as held until the block ends. It may be compressed, as `tritonclient` offers."""
        encoding = request.headers.get("content-encoding", "identity").lower()
        if encoding not in ("identity", "gzip", "deflate"):
            raise HTTPException(415, f"The body is encoded as {encoding:.40}. Send it plain, or as gzip or deflate.")
        inflater = None if encoding == "identity" else zlib.decompressobj(_ANY_HEADER)
        declared = int(request.headers.get("content-length", 0))
        self._require_room(declared, declared)
        pieces, size = [], 0
        try:
            async with asyncio.timeout(_SECONDS_TO_SEND):
                async for sent in request.stream():
                    piece = inflater.decompress(sent, self._limits.body_bytes - size + 1) if inflater else sent
                    self._require_room(size + len(piece), len(piece))
                    if inflater and inflater.unused_data:
                        raise zlib.error("more follows its end")
                    pieces.append(piece)
                    size += len(piece)
                    self._held += len(piece)
            body = b"".join(pieces)
            pieces.clear()
            yield body
        except TimeoutError:
            raise HTTPException(408, f"The body did not arrive in {_SECONDS_TO_SEND} s. Send it again.") from None
        except zlib.error as error:
            raise HTTPException(400, f"The body is not {encoding}, as its header says: {error}.") from None
        finally:
            self._held -= size

    def _require_room(self, size: int, more: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPException(
                413, f"The body is over {self._limits.max_body} MiB. Send less at a time, or raise --max-body."
            )
        if self._held + more > self._limits.bytes_at_once:
            raise busy(f"it holds {self._held >> 20:,} MiB of requests")
