"""Rendering on a machine with no display."""

import os
import sys
from ctypes.util import find_library

_HEADLESS_LIBRARIES = {"egl": "EGL", "osmesa": "OSMesa"}


def select_headless_backend() -> None:
    """Set `MUJOCO_GL` to an installed off-screen backend if it is unset and there is no display.

    MuJoCo reads the variable on import, and its default, GLFW, needs a display on Linux.
    """
    if sys.platform != "linux" or any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))):
        return
    for backend, library in _HEADLESS_LIBRARIES.items():
        if find_library(library):
            os.environ["MUJOCO_GL"] = backend
            return
