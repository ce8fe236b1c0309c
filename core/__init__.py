"""What every stage shares. Importing it turns off the usage reports of our dependencies, before any of them loads."""

import os

from .errors import MafError

for _switch in ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_switch, "1")

__all__ = ["MafError"]
