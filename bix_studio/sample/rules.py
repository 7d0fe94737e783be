"""Writes the sample: a database of generated claims, and one rule for each output format."""

import uuid
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from bix_studio.atomic_files import replace_atomically
from bix_studio.errors import UsageError
from bix_studio.rules.loader import RULE_FILE_SUFFIX, parse_rule
from bix_studio.rules.output_formats import OUTPUT_FORMATS, OutputFormat
from bix_studio.rules.writer import update_rule_text
from bix_studio.sample.claims import write_claims

DEFAULT_CASE_COUNT = 2000


class SampleRule(NamedTuple):
    """One rule of the sample."""

    output_format: OutputFormat
    file_stem: str
    name: str


SAMPLE_RULES = (
    SampleRule("csv", "claims", "Claims"),
    SampleRule("xml", "claims-xml", "Claims as XML"),
    SampleRule("database", "claims-database", "Claims to the warehouse"),
    SampleRule("parquet", "claims-parquet", "Claims as Parquet"),
    SampleRule("xlsx", "claims-xlsx", "Claims for Excel"),
    SampleRule("jsonl", "claims-jsonl", "Claims as JSON Lines"),
)


def write_sample(directory: Path, case_count: int = DEFAULT_CASE_COUNT) -> list[Path]:
    """Write the sample to `directory` and return the rule files, the CSV rule first."""
    database_file = directory / "claims.db"
    rule_files = [directory / f"{rule.file_stem}{RULE_FILE_SUFFIX}" for rule in SAMPLE_RULES]
    for file in (database_file, *rule_files):
        if file.exists():
            raise UsageError(f"{file} exists already.", "Choose an empty directory for the sample.")
    directory.mkdir(parents=True, exist_ok=True)
    with replace_atomically(database_file) as temporary_file:
        write_claims(temporary_file, case_count)
    for rule_file, sample_rule in zip(rule_files, SAMPLE_RULES, strict=True):
        _write_rule(rule_file, sample_rule)
    return rule_files


def _write_rule(rule_file: Path, sample_rule: SampleRule) -> None:
    template_file = files("bix_studio.resources") / f"claims{RULE_FILE_SUFFIX}"
    template = template_file.read_text(encoding="utf-8")
    rule = parse_rule(template, rule_file)
    spec = rule.file_specification
    if OUTPUT_FORMATS[sample_rule.output_format].is_database:
        spec = replace(spec, url="sqlite:///warehouse.db", create_tables=True)
    rule = replace(
        rule,
        name=sample_rule.name,
        id=uuid.uuid4().hex,
        definition=replace(rule.definition, output_format=sample_rule.output_format),
        file_specification=spec,
    )
    rule_file.write_text(update_rule_text(rule, template), encoding="utf-8")
