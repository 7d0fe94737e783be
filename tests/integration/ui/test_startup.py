"""Starting the entry points in a new process."""

import os
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a display")
def test_gui_without_display_suggests_command_line():
    display_variables = ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM")
    environment = {
        name: value for name, value in os.environ.items() if name not in display_variables
    }

    result = subprocess.run(
        [sys.executable, "-m", "bix_studio.ui"], env=environment, capture_output=True, text=True
    )

    assert result.returncode == 1
    assert "no display" in result.stderr
    assert "bix run" in result.stderr


@pytest.mark.parametrize("module", ["bix_studio.ui.app", "bix_studio.cli.app"])
def test_entry_point_imports_no_engine_library(module):
    code = f"import sys, {module}; print(*sys.modules)"

    imported_modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert module in imported_modules
    assert not {"numpy", "pyarrow", "sqlalchemy"}.intersection(imported_modules)
