"""Compiling the kernels once, and loading them without Numba."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import platformdirs
import pytest

from bix_studio.transform.kernels import loader
from bix_studio.transform.kernels.declarations import StringBuffers
from bix_studio.transform.kernels.json_tokens import STRING, TapeBuffers, make_token
from bix_studio.transform.kernels.json_values import copy_values
from tests.support.helpers import write_json_lines, write_rule

LIST_MODULES = """
import atexit, sys
from bix_studio.cli import main
atexit.register(lambda: print(*sys.modules))
main()
"""


@pytest.fixture
def compilations(monkeypatch):
    """Replaces the compiler, and lists its runs."""
    runs = []

    def run_compiler():
        runs.append(b"object code")
        return runs[-1]

    monkeypatch.setattr(loader, "run_compiler", run_compiler)
    return runs


def test_concurrent_loads_compile_once(tmp_path, compilations):
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(loader.load_object_code, [tmp_path / "new" / "k.bin"] * 8))

    assert results == [b"object code"] * 8
    assert len(compilations) == 1


def test_truncated_cache_file_is_replaced(tmp_path, compilations):
    cache_file = tmp_path / "k.bin"
    loader.load_object_code(cache_file)
    cache_file.write_bytes(cache_file.read_bytes()[:-1])

    results = [loader.load_object_code(cache_file) for _ in range(2)]

    assert results == [b"object code"] * 2
    assert len(compilations) == 2


def test_kernels_load_without_writable_cache_directory(tmp_path, compilations):
    (tmp_path / "file").touch()

    assert loader.load_object_code(tmp_path / "file" / "k.bin") == b"object code"


def test_background_loading_does_not_wait_for_compiler(monkeypatch):
    has_started = threading.Event()
    may_finish = threading.Event()
    monkeypatch.setattr(loader, "load_kernels", lambda: (has_started.set(), may_finish.wait()))

    loader.start_loading_kernels()

    assert has_started.wait(60)
    may_finish.set()


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="XDG_CACHE_HOME applies to Linux")
def test_first_runs_compile_into_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    source_file = write_json_lines(tmp_path / "cases.jsonl", [{"a": 1}])
    command = [sys.executable, "-c", LIST_MODULES, "run", write_rule(tmp_path, source_file, [".a"])]

    first_run = subprocess.run(command, capture_output=True, text=True, check=True)
    [cache_file] = (tmp_path / "cache").rglob("*.bin")
    modified_time = cache_file.stat().st_mtime_ns
    subprocess.run(command, capture_output=True, check=True)

    assert "numba" not in first_run.stdout.split()
    assert cache_file.stat().st_mtime_ns == modified_time


def test_cache_file_depends_on_every_source_file(tmp_path):
    (tmp_path / "caller.py").write_text("from callee import LIMIT")
    (tmp_path / "callee.py").write_text("LIMIT = 1")
    before = loader.get_cache_file(tmp_path)

    (tmp_path / "callee.py").write_text("LIMIT = 2")

    assert loader.get_cache_file(tmp_path) != before


def test_cache_file_is_in_user_cache_directory():
    assert loader.get_cache_file().is_relative_to(platformdirs.user_cache_path(appauthor=False))


def test_kernels_import_only_their_own_package():
    imports = {
        line.split()[1]
        for source_file in loader.SOURCE_DIRECTORY.glob("*.py")
        for line in source_file.read_text(encoding="utf-8").splitlines()
        if line.startswith("from bix_studio") and "transform.kernels" not in line
    }

    assert imports == {"bix_studio.errors"}


@pytest.mark.parametrize(("byte_count", "offset_count"), [(39, 2), (40, 1)])
def test_kernel_refuses_buffer_that_is_too_small(byte_count, offset_count):
    tape = TapeBuffers(np.full(40, ord("x"), np.uint8), np.zeros(0, np.int64))
    memory = np.zeros(100, np.uint8)
    output = StringBuffers(memory[:byte_count], np.zeros(offset_count, np.int32))

    with pytest.raises(IndexError, match="copy_values"):
        copy_values(tape, np.array([make_token(STRING, 0, 40)]), output, np.zeros(1, np.uint8))

    assert not memory[byte_count:].any()


@pytest.mark.parametrize(
    ("command", "expected_modules"),
    [("--help", set()), ("ddl", set()), ("history", set()), ("run", {"llvmlite"})],
)
def test_command_loads_no_compiler(tmp_path, command, expected_modules):
    source_file = write_json_lines(tmp_path / "cases.jsonl", [{"a": 1}])
    rule_file = write_rule(tmp_path, source_file, [".a"])

    process = subprocess.run(
        [sys.executable, "-c", LIST_MODULES, command, rule_file],
        capture_output=True,
        text=True,
        check=True,
    )

    assert "bix_studio.cli" in process.stdout.split()
    assert {"numba", "llvmlite"} & set(process.stdout.split()) == expected_modules
