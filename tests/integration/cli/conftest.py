import pytest

from tests.support.helpers import add_keys, write_json_lines, write_rule


@pytest.fixture
def rule_file(tmp_path):
    """A rule that writes K1, rejects K2 and filters out K3."""
    cases = add_keys([{"n": "1", "s": "\x1b[2J"}, {"n": "x"}, {"n": "3", "s": "skip"}])
    condition = {
        "label": "A",
        "property": ".n",
        "operator": "is not equal",
        "value": "3",
        "type": "text",
    }
    source = write_json_lines(tmp_path / "c.jsonl", cases)
    return write_rule(
        tmp_path, source, [(".n", "integer"), ".s"], filter={"conditions": [condition]}
    )
