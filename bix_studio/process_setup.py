"""Allocator, garbage collector and thread settings that each entry point applies at startup."""

import gc
import os
import signal
import sys

# SIGBREAK is Ctrl+Break, and exists only on Windows.
CANCEL_SIGNALS = [
    member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGBREAK")
]
_MMAP_THRESHOLD_BYTES = 30 * 2**20  # glibc's dynamic threshold stops rising at 32 MiB.


def prepare_process() -> None:
    """Apply the settings of every entry point. Call this before importing NumPy or Arrow."""
    _restart_in_utf8_mode()
    # OpenBLAS would start one thread per core in every worker; no linear algebra is used.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's default allocator retains about 40 MiB more per process and is no faster here.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    block_pandas_import()


def _restart_in_utf8_mode() -> None:
    """Replace a process that can only encode ASCII file names, as under an explicit C locale."""
    if sys.getfilesystemencoding() == "ascii" and not getattr(sys, "frozen", False):
        os.environ["PYTHONUTF8"] = "1"  # For worker processes.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def block_pandas_import() -> None:
    """Make `import pandas` fail in this process.

    If pandas is installed, `pyarrow.array` imports it only to test the type of its argument,
    which costs startup time and memory in every worker.
    """
    sys.meta_path.insert(0, _PandasImportBlocker())


class _PandasImportBlocker:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)


def tune_for_gui() -> None:
    """Keep the GUI thread responsive while background threads are busy."""
    # A repaint acquires the GIL hundreds of times and waits one switch interval each time.
    sys.setswitchinterval(0.00005)
    # A collection holds the GIL, so the young generations are kept small. With a large rule open,
    # a full one takes 100 ms or more, so the window starts those while it is in the background.
    gc.set_threshold(10_000, 1, 1000)


def tune_for_decoding() -> None:
    """Tune a process without a GUI for allocating and freeing batches."""
    gc.set_threshold(200_000)  # A batch has millions of objects and no reference cycles.
    # Freeing a large block raises glibc's mmap threshold, so that smaller blocks are reused.
    # Otherwise each batch's memory is returned to the kernel and page-faulted in again.
    bytes(_MMAP_THRESHOLD_BYTES)
