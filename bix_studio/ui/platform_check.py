"""Check the display and system libraries on Linux before Qt starts.

Qt aborts the process when one is missing, with a message that names no remedy.
"""

import ctypes
import os
import re
import sys
from importlib import import_module
from importlib.resources import files

# Debian and Ubuntu packages whose names cannot be derived from the library's file name.
_IRREGULAR_PACKAGE_NAMES = {
    "libglib-2.0.so.0": "libglib2.0-0",
    "libgthread-2.0.so.0": "libglib2.0-0",
}
_LIBRARY_PATTERN = re.compile(r"(?P<name>lib[\w.+-]+?)\.so\.(?P<version>\d+)")


def find_platform_problem() -> str | None:
    """Return a message that explains why Qt cannot start, or None if it can."""
    if sys.platform != "linux":
        return None
    qt_platform = os.environ.get("QT_QPA_PLATFORM")
    wayland_display = os.environ.get("WAYLAND_DISPLAY")
    x11_display = os.environ.get("DISPLAY")
    if not (qt_platform or wayland_display or x11_display):
        return "There is no display: neither DISPLAY nor WAYLAND_DISPLAY is set."
    uses_x11 = qt_platform == "xcb" or not (qt_platform or wayland_display)
    try:
        import_module("PySide6.QtWidgets")
        x11_plugin = files("PySide6").joinpath("Qt/plugins/platforms/libqxcb.so")
        if uses_x11 and x11_plugin.is_file():
            ctypes.CDLL(str(x11_plugin))
            if not _can_connect_to_x_server():
                return f"The X server at DISPLAY={x11_display or ''} does not respond."
    except (ImportError, OSError) as error:
        return describe_missing_library(str(error))
    return None


def describe_missing_library(loader_error: str) -> str:
    """Return a message that names the library in `loader_error` and its Debian package."""
    match = _LIBRARY_PATTERN.search(loader_error)
    if not match:
        return f"{loader_error}. Reinstall BIX Studio."
    library = match[0]
    name = match["name"].lower()
    separator = "-" if name[-1].isdigit() else ""
    package = _IRREGULAR_PACKAGE_NAMES.get(library, name + separator + match["version"])
    return (
        f"The system library {library} is missing. On Debian or Ubuntu: sudo apt install {package}"
    )


def _can_connect_to_x_server() -> bool:
    xcb = ctypes.CDLL("libxcb.so.1")
    xcb.xcb_connect.restype = ctypes.c_void_p
    connection = ctypes.c_void_p(xcb.xcb_connect(None, None))
    has_error = xcb.xcb_connection_has_error(connection)
    xcb.xcb_disconnect(connection)
    return not has_error
