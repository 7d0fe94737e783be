"""Helpers that change a source before or during a run."""

import json

from bix_studio.engine.run.checkpoints import CheckpointStore


def upsert_case(db, key, value, timestamp, status="Open"):
    """Insert or replace one case of `pc_work`, whose property `.v` is `value`."""
    db.execute(f"DELETE FROM pc_work WHERE pzInsKey = '{key}'")
    row = {
        "pzInsKey": key,
        "pyStatusWork": status,
        "pxCommitDateTime": timestamp,
        "pzPVStream": json.dumps({"v": value, "w": "w"}),
    }
    db.insert_rows("pc_work", [row])


def call_after_chunk(monkeypatch, action, chunk_number=2):
    """Call `action` once, when the chunk numbered `chunk_number` from 1 has been written."""
    save_chunk = CheckpointStore.save_chunk
    written_count = 0

    def write_and_call(self, result):
        nonlocal written_count
        save_chunk(self, result)
        written_count += 1
        if written_count == chunk_number:
            action()

    monkeypatch.setattr(CheckpointStore, "save_chunk", write_and_call)
