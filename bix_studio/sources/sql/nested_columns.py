"""Reads the paths that lead into a JSON column, an array or a text column with JSON or XML."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from bix_studio.databases.columns import ReflectedColumn
from bix_studio.rules.property_path import PropertyPath, get_table_path
from bix_studio.transform.batch import CaseBatch, ValueIssue
from bix_studio.transform.decoding.column_documents import wrap_values
from bix_studio.transform.decoding.decoder import BatchDecoder, DocumentDecoder


@dataclass(frozen=True)
class NestedColumn:
    """A column and the paths into it, which are relative to its table and have one first name."""

    column: ReflectedColumn
    paths: tuple[PropertyPath, ...]
    json_paths: frozenset[PropertyPath]

    def fill_batch(
        self, batch: CaseBatch, table_path: PropertyPath, values: Sequence[object]
    ) -> None:
        """Add the lists and values in `values`, one for each row at `table_path`, to `batch`."""
        texts, invalid_values = self.column.decode_values(values)
        documents = wrap_values(self.paths[0][0].name, texts)
        decoder = BatchDecoder(_create_decoder(self.paths, self.json_paths))
        start = 0
        while start < len(documents):
            start += decoder.add_documents(documents[start:])
        rows = CaseBatch(len(documents))
        decoder.add_to_batch(rows)
        batch.child_cell_count += decoder.cell_count
        for path in filter(None, rows.levels):
            level = rows.levels[path]
            parent_count = len(rows.levels[get_table_path(path[:-1])].case_indices)
            lengths = np.bincount(level.parent_indices, minlength=parent_count)
            batch.add_level(table_path + path, lengths, level.subscripts)
        batch.column_values |= {table_path + path: rows.raw_values[path] for path in self.paths}
        rows.issues += [
            ValueIssue(column_path, (), row, "", "not UTF-8 text")
            for column_path in dict.fromkeys(path[:1] for path in self.paths)
            for row in invalid_values
        ]
        batch.issues += [
            issue._replace(
                path=table_path + issue.path,
                table_path=table_path + issue.table_path,
                in_column=True,
            )
            for issue in rows.issues
        ]


@lru_cache(maxsize=256)
def _create_decoder(
    paths: tuple[PropertyPath, ...], json_paths: frozenset[PropertyPath]
) -> DocumentDecoder:
    return DocumentDecoder(paths, json_paths)
