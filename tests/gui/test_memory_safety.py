"""The window must not use memory that Qt has freed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# glibc then overwrites each freed block, so that a read of it crashes. Other allocators ignore this.
POISONING_TUNABLES = "glibc.malloc.tcache_count=0:glibc.malloc.perturb=221"


@pytest.mark.slow
def test_preview_reads_no_freed_memory():
    test_file = Path(__file__).with_name("test_preview_exploration.py")

    process = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", test_file],
        env={**os.environ, "GLIBC_TUNABLES": POISONING_TUNABLES},
        capture_output=True,
        text=True,
    )

    assert process.returncode == 0, process.stdout + process.stderr
