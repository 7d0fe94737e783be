"""Recovery copies of unsaved rules, for use after a crash."""

import json
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from bix_studio.atomic_files import write_text_atomically
from bix_studio.engine.execution.progress import get_process_identity, is_process_alive
from bix_studio.errors import BixError
from bix_studio.rules.loader import parse_rule
from bix_studio.rules.model import Rule
from bix_studio.rules.secret_variables import find_suspect_settings
from bix_studio.rules.serializer import serialize_rule
from bix_studio.rules.writer import save_rule
from bix_studio.state.database import get_state_directory


def save_recovery_copy(rule: Rule) -> Future[None]:
    """Write the recovery copy of `rule` in the background."""
    return _get_executor().submit(_write_copy, rule, _get_copy_path(rule.file))


def save_rule_in_order(rule: Rule) -> Future[None]:
    """Write `rule` to its own file in the background, after any earlier write."""
    return _get_executor().submit(save_rule, rule)


def delete_recovery_copy(rule_file: Path) -> Future[None]:
    """Delete the recovery copy of `rule_file` in the background, after any pending write."""
    return _get_executor().submit(_get_copy_path(rule_file).unlink, missing_ok=True)


def iter_recoverable_rules() -> Iterator[Rule]:
    """Yield the unsaved rules of processes that are no longer running."""
    for copy_path in sorted(get_state_directory("recovery").glob("*.json")):
        with suppress(OSError, ValueError, BixError):
            rule_file, process, rule_text = json.loads(copy_path.read_text(encoding="utf-8"))
            if not is_process_alive(process):
                yield parse_rule(rule_text, Path(rule_file))


def is_recovery_copy_outdated(rule_file: Path) -> bool:
    """Return whether `rule_file` was saved after its recovery copy."""
    with suppress(OSError):
        return rule_file.stat().st_mtime > _get_copy_path(rule_file).stat().st_mtime
    return False


@cache
def _get_executor() -> ThreadPoolExecutor:
    """Return the executor. Its single thread keeps operations in order, and is joined at exit."""
    return ThreadPoolExecutor(max_workers=1, thread_name_prefix="autosave")


def _get_copy_path(rule_file: Path) -> Path:
    digest = sha256(ascii(rule_file).encode()).hexdigest()
    return get_state_directory("recovery") / f"{digest[:32]}.json"


def _write_copy(rule: Rule, copy_path: Path) -> None:
    if find_suspect_settings(rule):  # The previous copy remains.
        return
    content = [str(rule.file), get_process_identity(), serialize_rule(rule)]
    with suppress(OSError):  # A full disk must not prevent editing.
        write_text_atomically(copy_path, json.dumps(content))
