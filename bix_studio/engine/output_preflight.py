"""Creates a run's writer and validates the output before any case is read."""

from contextlib import closing
from pathlib import Path
from pkgutil import resolve_name

from bix_studio.errors import UsageError
from bix_studio.outputs.base import Writer
from bix_studio.outputs.manifest import get_manifest_name
from bix_studio.outputs.model import OutputContext
from bix_studio.outputs.storage.staging import StagingArea
from bix_studio.rules.output_formats import get_output_format
from bix_studio.sources.base import Source
from bix_studio.sources.registry import find_source_kind
lazy from bix_studio.outputs.database.run_metadata import TargetRunRepository


def create_writer(context: OutputContext, scratch_directory: Path = Path()) -> Writer:
    """Return a writer for the rule's output format. Nothing is written until it is opened."""
    class_path = get_output_format(context.rule).writer
    writer_class: type[Writer] = resolve_name(f"bix_studio.outputs.{class_path}")
    return writer_class(context, StagingArea(context, scratch_directory))


def get_initial_file_names(writer: Writer) -> list[str]:
    """Return the names of the files that the run publishes regardless of its data."""
    file_names = writer.get_file_names()
    if file_names and writer.context.rule.file_specification.zip:
        main_table_name = writer.context.plan.main_table.name
        file_names = [writer.staging_area.namer.get_file_name(main_table_name, ".zip")]
    manifest_name = get_manifest_name(writer.staging_area)
    return [*file_names, manifest_name] if manifest_name else file_names


def check_output(writer: Writer, source: Source) -> list[str]:
    """Raise if the run cannot be published or would overwrite its source. Return notices."""
    writer.context.storage.check_writable()
    _check_source_file_not_overwritten(writer)
    _check_shared_database(writer, source)
    return writer.validate_output()


def _check_source_file_not_overwritten(writer: Writer) -> None:
    rule = writer.context.rule
    local_path = find_source_kind(rule.source).get_local_path(rule.source)
    if local_path is None:
        return
    source_file = str(rule.resolve_path(local_path))
    if source_file in map(writer.context.storage.get_location, get_initial_file_names(writer)):
        raise UsageError(
            f"The output would overwrite the source file {source_file}.",
            "Choose another directory or file name.",
        )


def _check_shared_database(writer: Writer, source: Source) -> None:
    """If the source is in the target database, protect its tables and avoid a lock conflict."""
    context = writer.context
    if context.endpoint is None:
        return
    schema = context.rule.file_specification.schema
    source_table_names = source.get_tables_in_schema(context.endpoint, schema)
    if source_table_names is None:
        return
    if get_output_format(context.rule).is_database:
        for table in (*context.plan.tables, context.plan.removed_table):
            if table.name.casefold() in source_table_names:
                raise UsageError(
                    f"The target table {table.name} is one of the source's own tables.",
                    "Choose another target, or another name for the table.",
                )
    # A database in one file is locked as a whole, so reading and loading cannot overlap.
    writer.writes_after_reading = context.endpoint.file is not None


def prepare_manifest_tables(context: OutputContext, *, create: bool) -> None:
    """Validate the manifest tables of a run that writes files; with `create`, add missing ones."""
    if context.endpoint is None or get_output_format(context.rule).is_database:
        return
    repository = TargetRunRepository(context)
    with closing(repository.database):
        repository.validate_tables(repository.manifest_tables)
        if create:
            repository.create_missing_tables(repository.manifest_tables)
