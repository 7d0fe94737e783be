"""Resolves a rule's settings to its source, target endpoint, output storage and state key."""

from contextlib import closing
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path

from bix_studio.databases.connections import (
    Endpoint,
    SavedConnection,
    build_file_url,
    read_password,
)
from bix_studio.interruption import register_interrupt
from bix_studio.outputs.storage.base import Storage, is_remote
from bix_studio.outputs.storage.local import LocalStorage
from bix_studio.rules.model import FileSpecification, Rule, SourceSettings
from bix_studio.rules.output_formats import get_output_format, uses_target_database
from bix_studio.rules.run_options import RunOptions
from bix_studio.rules.source_query import strip_terminator
from bix_studio.sources.base import Source
from bix_studio.sources.kind import SourceContext, SourceKind
from bix_studio.sources.registry import find_source_kind
from bix_studio.state.connections import get_keyring_password, get_saved_connection
lazy from bix_studio.outputs.storage.remote import create_remote_storage
lazy from bix_studio.state.runs import list_runs

EndpointSettings = SourceSettings | FileSpecification


def _load_connection(settings: EndpointSettings) -> SavedConnection | None:
    return get_saved_connection(settings.connection) if settings.connection else None


def _resolve_address(rule: Rule, settings: EndpointSettings) -> Endpoint:
    """Return the endpoint of `settings` without its password."""
    if connection := _load_connection(settings):
        endpoint = Endpoint(connection.url, settings.user or connection.user)
    else:
        api_url = settings.api if isinstance(settings, SourceSettings) else None
        endpoint = Endpoint(settings.url or api_url or "", settings.user or None)
    if endpoint.file is None:
        return endpoint
    return Endpoint(build_file_url(rule.resolve_path(endpoint.file)))


def resolve_endpoint(rule: Rule, settings: EndpointSettings) -> Endpoint:
    """Return the endpoint of `settings`. Their `password_env` overrides a saved connection's."""
    endpoint = _resolve_address(rule, settings)
    if settings.connection and not settings.password_env:
        saved = resolve_saved_endpoint(get_saved_connection(settings.connection))
        return replace(endpoint, secret=saved.secret, password_env=saved.password_env)
    return replace(endpoint, password_env=settings.password_env)


def resolve_saved_endpoint(connection: SavedConnection) -> Endpoint:
    """Return the endpoint of `connection`, with its password variable or keyring password."""
    if connection.password_env:
        return Endpoint(connection.url, connection.user, password_env=connection.password_env)
    return Endpoint(connection.url, connection.user, secret=get_keyring_password(connection))


def resolve_target_endpoint(rule: Rule) -> Endpoint | None:
    """Return the target database's endpoint, or None if the rule writes only files."""
    if uses_target_database(rule):
        return resolve_endpoint(rule, rule.file_specification)
    return None


def get_source_kind(rule: Rule) -> SourceKind:
    """Return the kind of the rule's source. Raises if its saved connection does not exist."""
    return find_source_kind(rule.source, _load_connection(rule.source))


def create_source_context(rule: Rule) -> SourceContext:
    """Return the argument that the methods of the rule's `SourceKind` take."""
    return SourceContext(
        rule=rule,
        connection=_load_connection(rule.source),
        resolve_endpoint=partial(resolve_endpoint, rule, rule.source),
        list_output_directories=partial(_list_output_directories, rule),
    )


def _list_output_directories(rule: Rule) -> set[Path]:
    return {Path(record.directory) for record in list_runs(rule.identity)}


def create_source(rule: Rule) -> Source:
    """Create the rule's source. The caller closes it."""
    source = get_source_kind(rule).create_source(create_source_context(rule))
    register_interrupt(source.interrupt)
    return source


def open_source(rule: Rule) -> closing[Source]:
    """Create the rule's source as a context manager that closes it."""
    return closing(create_source(rule))


def resolve_output_directory(rule: Rule, options: RunOptions) -> str:
    """Return the output directory as a URL or an absolute path.

    A run option is relative to the working directory, and a rule's setting to the rule file.
    """
    directory = options.directory or rule.file_specification.directory
    if is_remote(directory):
        return directory.rstrip("/")
    if options.directory:
        return str(Path(directory).expanduser().resolve())
    return str(rule.resolve_path(directory))


def resolve_destination(rule: Rule, options: RunOptions) -> str:
    """Return where the cases go, without credentials: the target database or output directory."""
    if not get_output_format(rule).is_database:
        return resolve_output_directory(rule, options)
    spec = rule.file_specification
    location = _resolve_address(rule, spec).location
    return f"{location} (schema {spec.schema})" if spec.schema else location


def open_storage(rule: Rule, address: str) -> closing[Storage]:
    """Open the directory at `address` with the rule's credentials, as a context manager."""
    if not is_remote(address):
        return closing(LocalStorage(address))
    spec = rule.file_specification
    password = read_password(spec.directory_password_env) if spec.directory_password_env else None
    key_file = rule.resolve_path(spec.key_file) if spec.key_file else None
    return closing(create_remote_storage(address, password, spec.host_key, key_file))


def get_source_location(rule: Rule) -> str:
    """Return the source's address or absolute path, without credentials."""
    kind = find_source_kind(rule.source)
    if kind.uses_endpoint:
        return _resolve_address(rule, rule.source).location
    return str(rule.resolve_path(kind.get_local_path(rule.source) or ""))


def compute_state_key(rule: Rule, options: RunOptions) -> str:
    """Return the key of a delta's state: a hash of the rule, source, key, destination, -c and -P.

    The key is stored, so a change to the hashed components would discard every delta's state.
    """
    source = rule.source
    spec = rule.file_specification
    names = (source.schema or "", source.table or source.data_view or "", *source.key_names)
    components: list[object] = [
        rule.identity,
        get_source_location(rule),
        source.records,
        options.subclasses,
        rule.definition.output_format,
        *(name.casefold() for name in names),
    ]
    if source.query:  # Another query may return cases that are older than the watermark.
        components.append(strip_terminator(source.query).split())
    if source.data_view_parameters:
        components.append(sorted(source.data_view_parameters.items()))
    if get_output_format(rule).is_database:
        components += [
            _resolve_address(rule, spec).location,
            spec.schema,
            options.directory and resolve_output_directory(rule, options),
        ]
    else:
        components.append(resolve_output_directory(rule, options))
    return sha256(ascii(list(map(str, components))).encode()).hexdigest()[:32]
