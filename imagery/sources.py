"""Where an input comes from: a file, bytes, or an image in memory. Nothing else opens an input.

Those that lie in an archive or behind a URL are in `archives.py` and `cloud/`.
"""

import io
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple, Self

from ..core.addresses import is_url, shown
from ..core.errors import ImageError, MismatchError, first_line
from ..core.files import PathLike
from .formats import (
    ARCHIVE_SUFFIXES,
    ENVI_SUFFIXES,
    JSON_SUFFIXES,
    NOT_IN_GDAL,
    PHOTOS,
    Format,
    format_of,
    sidecar_names,
)
from .raster import Raster

HEAD_BYTES = 1 << 16
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")


class Head(NamedTuple):
    """The first bytes of a source. `format` is None for what is no image. `has_sidecar` is for `.aux.xml`."""

    data: bytes
    format: Format | None
    has_sidecar: bool = False


class EncodedSource(ABC):
    """The bytes of a file, wherever they lie. `name` is for messages and results, and `path` tells its folder."""

    __slots__ = ()
    name: str
    path: str
    is_remote = False

    @property
    def file_name(self) -> str:
        return os.path.basename(self.path)

    @abstractmethod
    def head(self) -> Head: ...

    @abstractmethod
    def open(self) -> BinaryIO: ...

    def read(self, head: Head | None = None) -> bytes:
        """All the bytes. A small file's `head` has them already."""
        if head and len(head.data) < HEAD_BYTES:
            return head.data
        with self.open() as file:
            return file.read()

    @property
    def size(self) -> int:
        with self.open() as file:
            return file.seek(0, os.SEEK_END)

    def read_range(self, start: int, stop: int, ahead: int = 0) -> bytes:
        with self.open() as file:
            file.seek(start)
            return file.read(stop - start)

    def prefetch(self, ranges: Iterable[tuple[int, int]]) -> object:
        """Begin to fetch these ranges of bytes, if it is remote. They are kept while the result is held."""
        return None

    def beside(self, file_name: str) -> "EncodedSource | None":
        """Its sidecar of that name."""
        return None

    def find_sidecar(self, *suffixes: str) -> "EncodedSource | None":
        return next(filter(None, map(self.beside, sidecar_names(self.file_name, suffixes))), None)

    def format(self, head: Head | None = None) -> Format | None:
        """An ENVI file is bare values, which may begin like any format, so it is told by the header beside it."""
        by_content = (head or self.head()).format
        return Format.ENVI if by_content is not Format.IMAGINE and self.has_envi_header() else by_content

    def has_envi_header(self) -> bool:
        suffix = os.path.splitext(self.path)[1].lower()
        header = self.find_sidecar(".hdr") if suffix in ENVI_SUFFIXES else None
        return header is not None and header.head().data.startswith(b"ENVI")

    def anywhere(self) -> Self:
        """The same source, for a process with another current folder."""
        return self

    def files(self) -> list[str]:
        """The files of this machine that reading it touches, which no output may replace."""
        return []

    @abstractmethod
    def fingerprint(self) -> int:
        """It changes if anything changes that is read for this source. One that cannot be read has 0."""


class FileSource(EncodedSource):
    """`path` is where it is opened; it differs from `name` on a machine that has another current folder."""

    __slots__ = ("_format", "_has_sidecar", "_members", "_stamp", "name", "path")

    def __init__(self, path: PathLike, name: str | None = None) -> None:
        self.path = os.fspath(path)
        self.name = name or self.path
        self._stamp: int | None = None
        self._members: list[str] | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return FileSource, (self.path, self.name)

    def anywhere(self) -> "FileSource":
        return FileSource(os.path.abspath(self.path), self.name)

    def open(self) -> BinaryIO:
        try:
            return open(self.path, "rb")
        except OSError as error:
            raise self._unreadable(error) from error

    def head(self) -> Head:
        try:
            file = os.open(self.path, _READ_ONLY)  # A file object costs more to open, once for every tile.
            try:
                data = os.read(file, HEAD_BYTES)
                for_the_rest = _size_and_time(os.fstat(file)) if len(data) == HEAD_BYTES else b""
            finally:
                os.close(file)
        except OSError as error:
            raise self._unreadable(error) from error
        self._format, self._has_sidecar = format_of(data), os.access(self.path + ".aux.xml", os.F_OK)
        self._stamp = zlib.crc32(for_the_rest, zlib.crc32(data))
        return Head(data, self._format, self._has_sidecar)

    def _unreadable(self, error: OSError) -> ImageError:
        return ImageError(f"{shown(self.name)} cannot be opened: {error.strerror}.")

    def beside(self, file_name: str) -> "FileSource | None":
        path = self.path.removesuffix(self.file_name) + file_name
        return FileSource(path) if os.access(path, os.F_OK) and os.path.isfile(path) else None  # The first is quick.

    def for_gdal(self) -> str:
        """A name by which GDAL can open it, once it is known to lead to nothing but local images."""
        self._vrt_members()
        return os.path.abspath(self.path)

    def files(self) -> list[str]:
        with suppress(ImageError):
            return [self.path, *self._companions()]
        return [self.path]

    def fingerprint(self) -> int:
        try:
            companions = self._companions()
            value = self._stamp or 0
            for path in companions:
                value = zlib.crc32(_size_and_time(os.stat(path)), value)
        except (ImageError, OSError):
            return 0
        return value

    def _companions(self) -> list[str]:
        """The other files that decide its values."""
        members = self._vrt_members()
        if self._format in PHOTOS:  # A look for rarer sidecars would slow a job of small photos.
            return [self.path + ".aux.xml"] if self._has_sidecar else []
        stem, suffix = os.path.splitext(self.path)
        if suffix.lower() == ".shp":
            candidates = [stem + part for part in _SHAPEFILE_PARTS]
        else:
            candidates = [path + end for path in (self.path, *members) for end in (".aux.xml", ".msk", ".ovr")]
            candidates += [] if self._format else [self.path + ".hdr", stem + ".hdr"]
        return members + [path for path in candidates if os.access(path, os.F_OK)]

    def _vrt_members(self) -> list[str]:
        """All the files behind a VRT, through any other VRT. Anything but a local image among them is refused."""
        if self._stamp is None:
            self.head()
        if self._members is None:
            found: dict[str, str] = {}
            if self._format is Format.VRT:
                self._add_members(found)
            self._members = list(found.values())
        return self._members

    def _add_members(self, found: dict[str, str]) -> None:
        for path in self._linked_paths():
            if (real := os.path.realpath(path)) not in found:
                found[real] = path
                member = FileSource(path)
                kind = member.format()
                if kind is None or kind in NOT_IN_GDAL:
                    raise unknown_format(path)
                if kind is Format.VRT:
                    member._add_members(found)

    def _linked_paths(self) -> Iterator[str]:
        from xml.etree import ElementTree

        try:
            root = ElementTree.fromstring(self.read())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise ImageError(f"{self.name} is damaged: {first_line(error)}. Copy it again.") from error
        for element in root.iter():
            if element.tag.lower().endswith(("sourcefilename", "sourcedataset")):
                relative = {key.lower(): value for key, value in element.items()}.get("relativetovrt") == "1"
                path = os.path.join(os.path.dirname(self.path) if relative else "", element.text or "")
                if not os.path.isfile(path):
                    raise ImageError(
                        f"{self.name} refers to {shown(element.text or '')}, which is not a local file. "
                        "Fetch it, and relink."
                    )
                yield path


def _size_and_time(status: os.stat_result) -> bytes:
    return b"%d %d" % (status.st_size, status.st_mtime_ns)


def source_at(address: PathLike) -> EncodedSource:
    """For what the user named, or a list or STAC item of theirs: nothing else may lead to the network."""
    if isinstance(address, str) and is_url(address):
        from .cloud.source import UrlSource

        return UrlSource(address)
    return FileSource(address, shown(address))


def unknown_format(name: str) -> ImageError:
    if name.lower().endswith((*ARCHIVE_SUFFIXES, *JSON_SUFFIXES)):
        return MismatchError(f"{name} is no image. If it is a delivery or a STAC item, map it with --map map.tif.")
    return ImageError(f"{name} is not an image in a known format. Save it as GeoTIFF, PNG or JPEG.")


@dataclass(frozen=True)
class BytesSource(EncodedSource):
    content: bytes
    name: str = "The image in memory"
    path: str = ""

    def head(self) -> Head:
        data = self.content[:HEAD_BYTES]
        return Head(data, format_of(data))

    def open(self) -> BinaryIO:
        return io.BytesIO(self.content)

    def fingerprint(self) -> int:
        return zlib.crc32(self.content)


@dataclass(frozen=True)
class ArraySource:
    """An image that the caller holds. `raster` gives it, or raises an ImageError, when it is read."""

    raster: Callable[[], Raster]
    name: str = "The array"
    fingerprint: Callable[[], int] = int
    file_name = ""
    is_remote = False

    def anywhere(self) -> Self:
        return self

    def files(self) -> list[str]:
        return []


Source = EncodedSource | ArraySource
