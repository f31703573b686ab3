"""Trained networks: the catalog, their weights, the runtime, and one module for each task."""

import os

# These libraries send telemetry at import time, and only this package imports them.
NO_TELEMETRY = {
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NNCF_CI": "1",
}
os.environ.update(NO_TELEMETRY)
