"""The one decision about the network: no input may lead a library to it. A host program gets its own settings back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NO_PROXY = "offline://none"  # No such scheme, so any request fails before it is sent.
GDAL_OFFLINE = {
    "GDAL_HTTP_PROXY": _NO_PROXY,
    "GDAL_HTTPS_PROXY": _NO_PROXY,
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}
_changing = threading.RLock()  # These two libraries have one setting for all threads.


@contextmanager
def offline_pyogrio(**more: str) -> Iterator[None]:
    """pyogrio has a GDAL of its own, and a GeoJSON file can link to its CRS. `more` are other settings for it."""
    import pyogrio

    with _changing:
        before = {name: pyogrio.get_gdal_config_option(name) for name in GDAL_OFFLINE | more}
        pyogrio.set_gdal_config_options(GDAL_OFFLINE | more)
        try:
            yield
        finally:
            pyogrio.set_gdal_config_options(before)


@contextmanager
def offline_proj() -> Iterator[None]:
    """Where its network is on, PROJ downloads grids for the places that it is asked about."""
    from pyproj import network

    with _changing:
        if not network.is_network_enabled():  # type: ignore[attr-defined]
            yield
            return
        network.set_network_enabled(False)  # type: ignore[attr-defined]
        try:
            yield
        finally:
            network.set_network_enabled(True)  # type: ignore[attr-defined]
