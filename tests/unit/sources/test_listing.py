"""Listing a source's files."""

import os
import tempfile
from pathlib import Path

import pytest

from bix_studio.errors import BixError
from bix_studio.sources.files.listing import list_files
from tests.support import servers

NOBODY_USER_ID = 65534

pytestmark = pytest.mark.skipif(os.name != "posix", reason="Windows has no permission bits")


@pytest.fixture(params=[0o000, 0o400, 0o100])
def directory(request):
    """A directory with an accessible and a forbidden subdirectory, used by an unprivileged user.

    Root can read anything, and no other user can enter its `tmp_path`.
    """
    user_id = os.geteuid()
    os.seteuid(NOBODY_USER_ID if servers.IS_ROOT else user_id)
    try:
        with tempfile.TemporaryDirectory() as path:
            root = Path(path)
            for name in ("accessible", "forbidden"):
                (root / name).mkdir()
                (root / name / "day.jsonl").write_text('{"a": 1}\n')
            (root / "accessible" / "dangling.jsonl").symlink_to("missing")
            (root / "forbidden").chmod(request.param)
            yield root
    finally:
        os.seteuid(user_id)


@pytest.mark.parametrize("pattern", ["", "*/*.jsonl", "**/*.jsonl", "forbidden/*.jsonl"])
def test_list_files_raises_for_forbidden_subdirectory(directory, pattern):
    with pytest.raises(BixError, match=r"Cannot read .*forbidden: Permission denied"):
        list_files(directory / pattern, directory / "out")


def test_list_files_ignores_forbidden_subdirectory_outside_pattern(directory):
    files = list_files(directory / "a*/*.jsonl", directory / "out")

    assert list(files.files) == ["accessible/day.jsonl"]
