import pytest

from tests.support.helpers import write_json_lines, write_rule


@pytest.fixture
def write_load_rule(db, tmp_path):
    """Write `cases` to a file, and a rule that loads them into the table `r` of `db`."""

    def write(cases, properties, filter=None, definition=None, **file_specification):
        return write_rule(
            tmp_path,
            write_json_lines(tmp_path / "c.jsonl", cases),
            properties,
            name="r",
            output_format="database",
            filter=filter,
            files={**db.settings, "create_tables": True, **file_specification},
            **definition or {},
        )

    return write
