"""Output file names. This module does no I/O, so the GUI can call it for every edit."""

from bix_studio.plan.tables import Plan, UniqueNameAllocator
from bix_studio.rules.file_names import RunMetadata, expand_file_name, flatten_pattern
from bix_studio.rules.model import Rule
from bix_studio.rules.output_formats import get_output_format

MAX_EXAMPLE_COUNT = 3


class FileNamer:
    """Expands the rule's `file_name` pattern to names that are unique within one run."""

    def __init__(self, rule: Rule, plan: Plan, run_metadata: RunMetadata) -> None:
        self._rule = rule
        self._plan = plan
        self._run_metadata = run_metadata
        self._format = get_output_format(rule)
        self._stems: dict[tuple[str, bool], str] = {}
        self._allocator = UniqueNameAllocator()

    def get_file_name(self, table_name: str, suffix: str, *, is_table: bool = True) -> str:
        """Return the file name for `table_name`, ending in `suffix`.

        `is_table` is false for an auxiliary file, such as the manifest or the rejects. Those
        are never in a subdirectory, so that a manifest's paths all lead downwards.
        """
        cache_key = (table_name, is_table)
        if cache_key not in self._stems:
            stem = self._expand_pattern(table_name, is_table=is_table)
            self._stems[cache_key] = self._allocator.allocate_name(stem)
        return self._stems[cache_key] + suffix

    def get_data_file_name(self, table_name: str, part_number: int = 1) -> str:
        """Return the name of a data file. It contains `part_number` only if files are split."""
        suffix = f".{self._format.extension}"
        if self._format.splits_files and self._rule.file_specification.split_rows:
            suffix = f"_{part_number:03}{suffix}"
        return self.get_file_name(table_name, suffix)

    def get_removed_file_name(self) -> str:
        """Return the name of the file of removed keys, which is never split."""
        table_name = self._plan.removed_table.name
        has_directories = "/" in self._rule.file_specification.file_name
        return self.get_file_name(
            table_name, f".{self._format.extension}", is_table=has_directories
        )

    def list_data_file_names(self) -> list[str]:
        """Return the names of the data files that every run writes, even without rows."""
        if self._format.is_database:
            return []
        tables = self._plan.tables if self._format.has_file_per_table else [self._plan.main_table]
        return [self.get_data_file_name(table.name) for table in tables]

    def get_manifest_name(self) -> str | None:
        """Return the manifest's file name, or None if the rule writes no manifest file."""
        manifest_format = self._rule.file_specification.manifest
        if manifest_format not in ("csv", "xml"):
            return None
        return self.get_file_name("manifest", f".{manifest_format}", is_table=False)

    def _expand_pattern(self, table_name: str, *, is_table: bool) -> str:
        rule = self._rule
        pattern = rule.file_specification.file_name
        if not is_table:
            pattern = flatten_pattern(pattern)
        is_main_table = is_table and table_name == self._plan.main_table.name
        if not is_main_table and "%n" not in pattern.replace("%%", ""):
            pattern += "_%n"
        # Rules that share a directory must not share a manifest or a rejects file.
        contains_rule_name = "%r" in pattern or (
            "%i" in pattern and rule.name in self._run_metadata.run_id
        )
        if not is_table and not contains_rule_name:
            table_name = f"{table_name}_{rule.name}"
        return expand_file_name(
            pattern,
            table_name=table_name,
            rule_name=rule.name,
            class_name=rule.definition.class_ or "",
            run_metadata=self._run_metadata,
        )


def get_example_file_names(rule: Rule, plan: Plan, run_metadata: RunMetadata) -> list[str]:
    """Return the first data file names of a run or, without data files, a manifest's name."""
    namer = FileNamer(rule, plan, run_metadata)
    names = namer.list_data_file_names()[:MAX_EXAMPLE_COUNT]
    return names or [namer.get_file_name("manifest", ".csv", is_table=False)]
