"""Times whole commands, interleaved, and measures the peak memory of all their processes."""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

MAX_REPEATED_SECONDS = 30  # A longer command runs once; memory sampling is negligible in it.
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.02
SAMPLES_PER_PROCESS_LISTING = 10  # Listing children reads every process on the host.
PEER_PYTHON_ENV = "BIX_BENCHMARK_PEER_PYTHON"


@dataclass
class Command:
    """A Python command line and its measurements."""

    arguments: list
    python: str = sys.executable
    get_digest: Callable = lambda output_directory: None  # Equal for commands that agree.
    prepare: Callable = lambda: None
    keeps_state: bool = False
    durations: list = field(default_factory=list)
    peak_mib: int = 0

    @property
    def median_seconds(self):
        return statistics.median(self.durations)

    def execute(self, directory, *, sample_memory=False):
        """Run the command in `directory`, and return its duration in seconds."""
        if not self.keeps_state:
            clear_state(directory)
        (directory / "out").mkdir(exist_ok=True)
        self.prepare()
        os.sync()  # Otherwise the disk is still busy with the previous command.
        with tempfile.TemporaryFile() as log:
            start_time = time.perf_counter()
            process = subprocess.Popen(
                [self.python, *map(str, self.arguments)],
                cwd=directory,
                env={**os.environ, "BIX_STUDIO_HOME": str(directory / "home")},
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            if sample_memory:
                self._sample_memory(process)
            exit_code = process.wait()
            seconds = time.perf_counter() - start_time
            log.seek(0)
            assert exit_code == 0, log.read().decode()
        return seconds

    def _sample_memory(self, process):
        process_tree = []
        sample_count = 0
        while process.poll() is None:
            with suppress(psutil.Error):
                if sample_count % SAMPLES_PER_PROCESS_LISTING == 0:
                    parent = psutil.Process(process.pid)
                    process_tree = [parent, *parent.children(recursive=True)]
                resident_bytes = sum(member.memory_info().rss for member in process_tree)
                self.peak_mib = max(self.peak_mib, resident_bytes // 2**20)
            sample_count += 1
            time.sleep(MEMORY_SAMPLE_INTERVAL_SECONDS)


def clear_state(directory):
    """Delete the output and the state database of earlier commands."""
    for name in ("out", "home"):
        shutil.rmtree(directory / name, ignore_errors=True)


def create_bix_command(*arguments, **fields):
    return Command(["-m", "bix_studio", *arguments], **fields)


def create_peer_command(peer_name, rule_file, **fields):
    arguments = [Path(__file__).with_name("peers.py"), peer_name, rule_file, "out"]
    return Command(arguments, os.environ.get(PEER_PYTHON_ENV, sys.executable), **fields)


def measure_commands(workloads, *commands):
    """Run `commands` in rounds, and return their digests.

    The first round samples memory and takes the digests; the other rounds are timed.
    """
    digests = []
    repeated_commands = []
    for command in commands:
        seconds = command.execute(workloads.directory, sample_memory=True)
        if seconds > MAX_REPEATED_SECONDS or not workloads.repeat_count:
            command.durations.append(seconds)
        else:
            repeated_commands.append(command)
        digests.append(command.get_digest(workloads.directory / "out"))
    for _ in range(workloads.repeat_count):
        for command in repeated_commands:
            command.durations.append(command.execute(workloads.directory))
    return digests


def compute_time_ratio(command, baseline):
    """Return `command`'s time over `baseline`'s, paired by round if both were repeated."""
    if len(command.durations) != len(baseline.durations):
        return command.median_seconds / baseline.median_seconds
    pairs = zip(command.durations, baseline.durations, strict=True)
    return statistics.median(seconds / baseline_seconds for seconds, baseline_seconds in pairs)
