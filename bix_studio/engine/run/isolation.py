"""Runs a rule in a child process, so that the caller stays responsive and can kill the run."""

import threading
import time
from contextlib import closing, suppress
from multiprocessing.connection import Connection
from typing import NamedTuple, NoReturn, override

import keyring
import pyarrow as pa
from keyring.backend import KeyringBackend

from bix_studio.engine.execution.processes import ChildProcess
from bix_studio.engine.execution.progress import Progress
from bix_studio.errors import BixError, to_user_error
from bix_studio.rules.model import Rule
from bix_studio.rules.run_options import RunOptions
from bix_studio.state.keyring_errors import get_keyring_error_types
from bix_studio.state.runs import RunRecord
lazy from bix_studio.engine.run.recovery import lock_rule, recover_interrupted_runs
lazy from bix_studio.engine.run.supervisor import ProgressCallback, RunAction, run_rule

POLL_INTERVAL_SECONDS = 0.05
KILL_TIMEOUT_SECONDS = 10  # A cancelled run that reports nothing for this long is killed.
EXIT_TIMEOUT_SECONDS = 2


class _SecretRequest(NamedTuple):
    service: str
    username: str


def run_rule_in_subprocess(
    rule: Rule,
    options: RunOptions,
    action: RunAction = "run",
    cancel_event: threading.Event | None = None,
    on_progress: ProgressCallback = lambda progress: None,
) -> RunRecord:
    """Do what `run_rule` does, in a child process that cancels the run if this process dies."""
    process = ChildProcess(_run_in_child)
    pa.default_memory_pool().release_unused()  # What previews and scans have freed.
    with closing(process.connection), suppress(EOFError, ConnectionError, TimeoutError):
        try:
            process.wait_until_started()
            process.connection.send((rule, options, action))
            return _relay_messages(process, cancel_event or threading.Event(), on_progress)
        finally:
            process.stop(EXIT_TIMEOUT_SECONDS)
    with lock_rule(rule):
        recover_interrupted_runs(rule, keep_checkpoints=True)
    raise BixError(
        f"The process that ran {rule.name} was killed.",
        "If this host is low on memory, lower the memory limit. The run's history shows whether"
        " it was delivered or can be resumed.",
    )


def _relay_messages(
    process: ChildProcess, cancel_event: threading.Event, on_progress: ProgressCallback
) -> RunRecord:
    last_active_time = time.monotonic()
    while True:
        if cancel_event.is_set():
            process.request_stop()
        else:
            last_active_time = time.monotonic()
        if not process.connection.poll(POLL_INTERVAL_SECONDS):
            if time.monotonic() - last_active_time > KILL_TIMEOUT_SECONDS:
                raise TimeoutError
            continue
        match process.connection.recv():
            case Progress() as progress:
                on_progress(progress)
            case _SecretRequest(service, username):
                process.connection.send(_get_secret(service, username))
            case RunRecord() as record:
                return record
            case error:
                raise error
        last_active_time = time.monotonic()


def _get_secret(service: str, username: str) -> str | None:
    with suppress(*get_keyring_error_types()):
        return keyring.get_password(service, username)
    return None


def _run_in_child(connection: Connection, cancel_event: threading.Event) -> None:
    send_lock = threading.Lock()

    def send_message(message: object) -> None:
        with send_lock, suppress(ConnectionError):  # Without a parent, the run still cleans up.
            connection.send(message)

    class ParentKeyring(KeyringBackend):
        """Reads the parent's keyring, which the user may have unlocked for that process only."""

        @override
        def get_password(self, service: str, username: str) -> str | None:
            send_message(_SecretRequest(service, username))
            secret: str | None = connection.recv()
            return secret

        @override
        def set_password(self, service: str, username: str, password: str) -> NoReturn:
            raise keyring.errors.PasswordSetError("A run does not store secrets.")

    rule, options, action = connection.recv()
    keyring.set_keyring(ParentKeyring())  # type: ignore[no-untyped-call]
    try:
        send_message(run_rule(rule, options, action, cancel_event, send_message))
    except Exception as error:
        send_message(to_user_error(error))
