"""Restores what release 9fb2663 stored, from tests/fixtures/release_snapshot.json."""

import base64
import json
import re
import sqlite3
from contextlib import closing
from hashlib import sha256
from pathlib import Path

SNAPSHOT_FILE = Path(__file__).parent.parent / "fixtures" / "release_snapshot.json"


def restore_release_snapshot(directory):
    """Writes the snapshot as if the release had run in `directory`; its state is in `state`."""
    text = SNAPSHOT_FILE.read_text()
    original = json.loads(text)
    path_pattern = re.compile(rf"""(["']?){original["root"]}([\w./-]*)""")

    def relocate_paths(content, escaping_quote):
        """Rewrite paths in this system's form, with backslashes doubled after `escaping_quote`."""

        def relocate_path(match):
            path = str(Path(f"{directory.resolve()}{match[2]}"))
            return match[1] + (path.replace("\\", "\\\\") if match[1] == escaping_quote else path)

        return path_pattern.sub(relocate_path, content)

    for digest, digest_input in original["digests"].items():
        relocated_input = relocate_paths(digest_input, "'")  # A list's repr, or a path.
        text = text.replace(digest, sha256(relocated_input.encode()).hexdigest()[:32])
    snapshot = json.loads(text)

    contents = {
        name: relocate_paths(content, '"').encode()
        for name, content in snapshot["text_files"].items()
    }
    for name, content in snapshot["binary_files"].items():
        contents[name] = base64.b64decode(content)
    for name, content in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    for name, statements in snapshot["databases"].items():
        with closing(sqlite3.connect(directory / name)) as connection:
            connection.executescript(relocate_paths("\n".join(statements), '"'))
    with closing(sqlite3.connect(directory / "state" / "state.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
