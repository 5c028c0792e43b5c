"""Pictures of a MuJoCo simulation, with or without a display."""

import os
import sys
from ctypes.util import find_library
from importlib import import_module
from typing import Any

import mujoco
import numpy as np

HEIGHT, WIDTH = 240, 320


def _gl_context() -> Any:
    """Open an OpenGL context. MuJoCo's default needs a display, so a machine with none gets EGL or OSMesa."""
    module = "mujoco"
    if sys.platform == "linux" and not any(map(os.environ.get, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))):
        module = "mujoco.egl" if find_library("EGL") else "mujoco.osmesa"
    return import_module(module).GLContext(WIDTH, HEIGHT)


class OffscreenCamera:
    """
    Renders through the model's first camera. OpenGL is not touched before one is made.

    :param model: The simulation's model
    :param data: Its state
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model, self._data = model, data
        try:
            self._gl = _gl_context()
            self._gl.make_current()
            self._context = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_100)
        except Exception as error:  # Each backend has its own way to fail, down to AttributeError for a missing library.
            raise RuntimeError(
                "Rendering needs OpenGL, and no context could be opened. Without a display, install EGL or OSMesa "
                "(on Debian and Ubuntu: libegl1 or libosmesa6); MUJOCO_GL=egl or MUJOCO_GL=osmesa picks between them. "
                f"MUJOCO_GL is {os.environ.get('MUJOCO_GL', 'not set')}, and the cause was {error!r}."
            ) from error
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._context)
        self._scene = mujoco.MjvScene(model, maxgeom=1000)
        self._camera = mujoco.MjvCamera()
        self._camera.type, self._camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0

    def render(self) -> np.ndarray:
        """The current state, as an RGB image of shape ``(240, 320, 3)``."""
        self._gl.make_current()
        everything = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(self._model, self._data, mujoco.MjvOption(), None, self._camera, everything, self._scene)
        viewport = mujoco.MjrRect(0, 0, WIDTH, HEIGHT)
        mujoco.mjr_render(viewport, self._scene, self._context)
        image = np.empty((HEIGHT, WIDTH, 3), dtype=np.uint8)
        mujoco.mjr_readPixels(image, None, viewport, self._context)
        return image[::-1].copy()

    def close(self) -> None:
        """Free the OpenGL resources."""
        self._gl.make_current()
        self._context.free()
        self._gl.free()
