"""Spawns child processes that ignore terminal signals and never outlive their parent."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from multiprocessing.connection import Connection, wait

from bix_studio.process_setup import CANCEL_SIGNALS, block_pandas_import, tune_for_decoding

type ChildMain = Callable[[Connection, threading.Event], None]

_main_module_lock = threading.Lock()


class ChildProcess:
    """A process that runs `main(connection, stop_event)`.

    `stop_event` is set by `request_stop`, and also when this process dies.
    """

    def __init__(self, main: ChildMain) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, child_connection = context.Pipe()
        stop_receiver, self._stop_sender = context.Pipe(duplex=False)
        self._start_receiver, start_sender = context.Pipe(duplex=False)
        self._stop_lock = threading.Lock()
        self._process = context.Process(
            target=_run_child, args=(main, child_connection, stop_receiver, start_sender)
        )
        with _block_sigint(), _hide_main_script(), child_connection, stop_receiver, start_sender:
            self._process.start()

    def wait_until_started(self) -> None:
        """Wait until `connection` is safe to use, or raise EOFError. Idempotent.

        On Windows, `connection` never reports the death of a child that had not yet opened it.
        """
        if self._start_receiver not in wait([self._start_receiver, self._process.sentinel]):
            raise EOFError

    def request_stop(self) -> None:
        """Set the child's `stop_event`. Idempotent and thread-safe."""
        with self._stop_lock:
            self._stop_sender.close()

    def stop(self, timeout_seconds: float) -> None:
        """Request a stop, and kill the process if it has not exited after `timeout_seconds`."""
        self.request_stop()
        if not wait([self._process.sentinel], timeout_seconds):
            self._process.kill()
        self._process.join()


@contextmanager
def _hide_main_script() -> Iterator[None]:
    """Keep a child from executing the caller's script again, which may have no `__main__` guard.

    multiprocessing imports no main module whose spec has the name `__main__`.
    """
    main_module = sys.modules["__main__"]
    with _main_module_lock:
        original_spec = getattr(main_module, "__spec__", None)
        main_module.__spec__ = ModuleSpec("__main__", None)
        try:
            yield
        finally:
            main_module.__spec__ = original_spec


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Children inherit the signal mask, so Ctrl-C cannot kill them before they ignore it."""
    if os.name != "posix":
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _run_child(
    main: ChildMain, connection: Connection, stop_receiver: Connection, start_sender: Connection
) -> None:
    start_sender.close()
    for signal_number in CANCEL_SIGNALS:  # Only the parent stops a child.
        signal.signal(signal_number, signal.SIG_IGN)
    stop_event = threading.Event()

    def wait_for_stop() -> None:
        wait([stop_receiver])
        stop_event.set()

    threading.Thread(target=wait_for_stop, daemon=True).start()
    block_pandas_import()
    tune_for_decoding()
    with suppress(EOFError, ConnectionError):  # The parent has died.
        main(connection, stop_event)
    os._exit(0)  # A thread may still be blocked on the network.
