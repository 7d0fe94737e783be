"""Resolves what users call a case, its key or its business ID, to keys."""

from contextlib import closing
from dataclasses import replace

from bix_studio.engine.design.preview import (
    SEARCH_CHUNK_SIZE,
    CancellationCheck,
    create_preview_metadata,
)
from bix_studio.engine.endpoints import open_source
from bix_studio.engine.extraction import (
    build_extraction_pipeline,
    build_filter_context,
    require_valid_rule,
)
from bix_studio.rules.model import DEFAULT_KEY, Condition, Definition, FilterCriteria, Rule
from bix_studio.rules.run_options import RunOptions

BUSINESS_ID_PROPERTY = "pyID"
MAX_KEYS = 10


def resolve_case_keys(
    rule: Rule, text: str, check_cancelled: CancellationCheck = lambda: None
) -> list[str]:
    """Return the keys of the cases whose business ID is `text`, or else `text` as the key.

    Pega's `pzInsKey` is the class group, a space and the business ID. Several class groups can
    have the same ID. The rule's filter is ignored, so that an excluded case is found too.
    """
    if " " in text or rule.source.key_names[0].casefold() != DEFAULT_KEY.casefold():
        return [text]
    require_valid_rule(rule)
    options = RunOptions()
    with open_source(rule) as source:
        column_names = {path[0].name.casefold() for path in source.get_column_types()}
        identifiers = tuple(dict.fromkeys([text, text.upper()]))
        if BUSINESS_ID_PROPERTY.casefold() in column_names:  # This column usually has an index.
            condition = Condition(
                label="A", property=f".{BUSINESS_ID_PROPERTY}", value=identifiers, type="text"
            )
        else:
            suffixes = tuple(f" {identifier}" for identifier in identifiers)
            condition = Condition(
                label="A", property=f".{DEFAULT_KEY}", operator="ends with", value=suffixes
            )
        search_rule = replace(
            rule, definition=Definition(), filter_criteria=FilterCriteria(conditions=(condition,))
        )
        pipeline = build_extraction_pipeline(
            search_rule,
            options,
            source,
            build_filter_context(search_rule, options, source),
            create_preview_metadata(rule),
        )
        keys: dict[str, None] = {}
        chunks = pipeline.reader.iter_preview_chunks(SEARCH_CHUNK_SIZE)
        with closing(pipeline.iter_batches(chunks)) as batches:
            for batch in batches:
                check_cancelled()
                result = pipeline.extractor.extract_batch(batch)
                # Whether an unreadable case has this ID is unknown.
                result.match_mask[list(result.rejects)] = False
                keys |= dict.fromkeys(
                    filter(None, result.keys.filter(result.match_mask).to_pylist())
                )
                if len(keys) >= MAX_KEYS:
                    break
    return list(keys)[:MAX_KEYS] or [text]
