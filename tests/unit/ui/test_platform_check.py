import pytest

from bix_studio.ui.platform_check import describe_missing_library


@pytest.mark.parametrize(
    ("library", "expected_package"),
    [
        ("libEGL.so.1", "libegl1"),
        ("libxcb-cursor.so.0", "libxcb-cursor0"),
        ("libxkbcommon-x11.so.0", "libxkbcommon-x11-0"),
        ("libdbus-1.so.3", "libdbus-1-3"),
        ("libglib-2.0.so.0", "libglib2.0-0"),
    ],
)
def test_missing_library_message_names_debian_package(library, expected_package):
    message = describe_missing_library(f"{library}: cannot open shared object file")

    assert message.endswith(f"apt install {expected_package}")
