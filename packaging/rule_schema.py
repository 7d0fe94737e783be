"""Regenerates the rule file's JSON Schema: python packaging/rule_schema.py"""

import json
from pathlib import Path

from pydantic import TypeAdapter

from bix_studio.rules.model import Rule

SCHEMA_FILE = Path(__file__).parent.parent / "docs" / "rule.schema.json"


def generate_schema_text() -> str:
    """Return the JSON Schema of a rule file, as the text of SCHEMA_FILE."""
    schema = TypeAdapter(Rule).json_schema()
    del schema["properties"]["file"]
    schema["required"] = ["format", "name", "source", "definition"]
    for section in schema["properties"].values():
        section.pop("default", None)
    return json.dumps(schema, indent=1) + "\n"


if __name__ == "__main__":
    SCHEMA_FILE.write_text(generate_schema_text(), encoding="utf-8")
