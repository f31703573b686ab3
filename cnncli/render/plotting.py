"""Imports Matplotlib.

Import this module first, since Matplotlib's own import fails on an unusable MPLBACKEND.
"""

import contextlib
import os
import sys

# Jupyter sets the variable for every subprocess, also for those whose environment lacks its backend.
_backend = None if "matplotlib" in sys.modules else os.environ.pop("MPLBACKEND", None)
try:
    import matplotlib
finally:
    if _backend is not None:
        os.environ["MPLBACKEND"] = _backend
if _backend:
    with contextlib.suppress(ValueError):
        matplotlib.rcParams["backend"] = _backend  # for the plots of the calling program

colormaps = matplotlib.colormaps
rc_context = matplotlib.rc_context
