"""Loads the kernels' machine code from the cache, and has it compiled when it is not there.

Importing Numba and loading its own cache costs each process 0.5 s and 70 MiB. So Numba runs only in
a subprocess, once for each version of this package and processor model, and produces one object
file that llvmlite loads.
"""

import hashlib
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path

lazy import filelock
lazy import llvmlite
lazy import llvmlite.binding as llvm
lazy import platformdirs

from bix_studio.errors import BixError

COMPILER_MODULE = "bix_studio.transform.kernels.compiler"
_DIGEST_SIZE = hashlib.sha256().digest_size
SOURCE_DIRECTORY = Path(__file__).parent
_engine_lock = threading.Lock()


def load_kernels() -> None:
    """Make the kernels callable, waiting for the compiler if the cache is empty."""
    with _engine_lock:
        _create_engine()


def start_loading_kernels() -> None:
    """Run `load_kernels` on a thread. If it fails, the first call to a kernel reports the error."""

    def load_quietly() -> None:
        with suppress(BixError):
            load_kernels()

    threading.Thread(target=load_quietly, name="load-kernels", daemon=True).start()


def get_function_address(symbol: str) -> int:
    """Return the address of the compiled function `symbol`."""
    with _engine_lock:
        address: int = _create_engine().get_function_address(symbol)
    if not address:
        raise LookupError(f"Kernel {symbol} is not defined in {SOURCE_DIRECTORY}.")
    return address


def create_target_machine() -> llvm.TargetMachine:
    """Return the code generator for this host's processor."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=3,
        reloc="static" if target.name.startswith("x86") else "default",
        jit=True,
    )


def get_cache_file(source_directory: Path = SOURCE_DIRECTORY) -> Path:
    """Return the cache file, whose name depends on the processor and on every kernel's source."""
    host = [
        llvmlite.__version__,
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    ]
    digest = hashlib.sha256(" ".join(host).encode())
    for source_file in sorted(source_directory.glob("*.py")):
        digest.update(source_file.read_bytes())
    cache_directory = platformdirs.user_cache_path("bix-studio", appauthor=False)
    return cache_directory / f"kernels-{digest.hexdigest()[:32]}.bin"


def load_object_code(cache_file: Path) -> bytes:
    """Return the object code in `cache_file`, compiling it first if it is missing or damaged.

    Concurrent callers wait for one compilation. If the file cannot be written, each one compiles.
    """
    if object_code := _read_cache_file(cache_file):
        return object_code
    with ExitStack() as stack:
        with suppress(OSError):
            cache_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(filelock.FileLock(cache_file.with_suffix(".lock")))
        if object_code := _read_cache_file(cache_file):
            return object_code
        object_code = run_compiler()
        with suppress(OSError):
            cache_file.write_bytes(hashlib.sha256(object_code).digest() + object_code)
        return object_code


def run_compiler() -> bytes:
    """Compile every kernel in a subprocess and return the object code."""
    environment = {name: value for name, value in os.environ.items() if "NUMBA_" not in name}
    environment |= {
        "NUMBA_OPT": "0",  # The compiler optimizes once, after it has linked all functions.
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "PYTHONSAFEPATH": "1",
    }
    process = subprocess.run(
        [sys.executable, "-m", COMPILER_MODULE],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment,
        start_new_session=True,  # Ctrl+C cancels the run; it is not a failure of the compiler.
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
    if process.returncode:
        details = process.stderr.decode(errors="replace").strip()[-2000:]
        raise BixError(
            f"Compiling the kernels failed with exit code {process.returncode}. {details}",
            "Reinstall BIX Studio with the versions of numba and numpy that it requires.",
        )
    return process.stdout


def _read_cache_file(cache_file: Path) -> bytes | None:
    try:
        content = cache_file.read_bytes()
    except OSError:
        return None
    object_code = content[_DIGEST_SIZE:]
    return object_code if hashlib.sha256(object_code).digest() == content[:_DIGEST_SIZE] else None


@cache
def _create_engine() -> llvm.ExecutionEngine:
    object_code = load_object_code(get_cache_file())
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_code))
    engine.finalize_object()
    return engine
