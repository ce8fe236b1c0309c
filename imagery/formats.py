"""The image formats that can be read. A folder's images are found by their names, and read by their content."""

import re
from enum import Enum

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".gif", ".avif"),
    *(".tif", ".tiff", ".jp2", ".vrt", ".npy"),
)
# GDAL and GIS programs keep these beside a raster, under its name or its stem.
SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk", ".prj", ".wld", ".tfw", ".tifw", ".jgw", ".pgw", ".j2w", ".bpw", ".gfw")


class Format(Enum):
    """The value is GDAL's driver, where it has one."""

    JPEG = "JPEG"
    PNG = "PNG"
    BMP = "BMP"
    WEBP = "WEBP"
    GIF = "GIF"
    AVIF = "AVIF"
    TIFF = "GTiff"
    JPEG_2000 = "JP2OpenJPEG"
    VRT = "VRT"
    NUMPY = "NumPy"


PHOTOS = (Format.JPEG, Format.PNG, Format.BMP, Format.WEBP, Format.GIF, Format.AVIF)
NOT_IN_GDAL = (Format.AVIF, Format.NUMPY)
_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG)|(?P<BMP>BM)|(?P<WEBP>RIFF)|(?P<GIF>GIF8)|(?P<AVIF>....ftyp.{0,64}?avi[fs])"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<JPEG_2000>\0\0\0\x0c|\xffO\xffQ)|(?P<NUMPY>\x93NUMPY)",
    re.DOTALL,
)


def format_of(head: bytes) -> Format | None:
    """By a file's first bytes. GDAL takes for a VRT whatever has that word near its start, so that comes first."""
    if head.find(b"<VRTDataset", 0, 1024) >= 0:
        return Format.VRT
    found = _SIGNATURES.match(head)
    return Format[str(found.lastgroup)] if found else None
