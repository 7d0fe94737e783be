"""Adds tokenized documents to path statistics, all the members of a page at a time."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from bix_studio.sources.discovery.statistics import MAX_NODE_DEPTH, PathStatistics, add_scalars
from bix_studio.transform.arrow_strings import to_string_scalar
from bix_studio.transform.batch import Indices
from bix_studio.transform.decoding.clipboard_xml import DeclaredGroup, RepeatedElements, XmlValue
from bix_studio.transform.decoding.extended_json import read_scalars
from bix_studio.transform.decoding.member_names import encode_names
from bix_studio.transform.decoding.tape import Tape, Tokens, find_strings
from bix_studio.transform.kernels.arrow_buffers import get_string_buffers
from bix_studio.transform.kernels.json_tokens import ARRAY, OBJECT, get_kind

_CONTAINER_START = re.compile(r"\s*[\[{]")

# Member names from the root, with None for the elements of a list.
type NodePath = tuple[str | None, ...]


def add_pages(node: PathStatistics, tape: Tape, pages: Tokens, name: str = "") -> dict[str, Tokens]:
    """Add the objects `pages`, which are values of the property `name`, and their descendants.

    Return the values of each member, by name.
    """
    lengths, name_tokens, values = tape.list_children(pages)
    node.page_count += len(pages)
    node.filled_page_count += int(np.count_nonzero(lengths))
    if node.depth >= MAX_NODE_DEPTH or not lengths.any():
        return {}
    distinct_names, indices = encode_names(tape, name_tokens)
    names = distinct_names.to_pylist()
    if "pxSubscript" in names:
        subscripts = tape.read_texts(values[indices == names.index("pxSubscript")])
        node.subscripted_page_count += pc.equal(subscripts, to_string_scalar(name)).true_count
    members = list(map(node.ensure_member, names))
    if node.overflow in members:  # Many names share that node.
        member_indices = {member: index for index, member in enumerate(dict.fromkeys(members))}
        indices = np.array([member_indices[member] for member in members])[indices]
        names = list(dict(zip(members, names, strict=True)).values())
        members = list(member_indices)
    # NumPy uses radix sort for small integer types.
    order = np.argsort(indices.astype(np.min_scalar_type(len(members))), kind="stable")
    boundaries = np.concatenate([[0], np.cumsum(np.bincount(indices))])
    values = values[order]
    _add_columns(members, names, tape, values, boundaries)
    ranges = zip(names, pairwise(boundaries.tolist()), strict=True)
    return {member_name: values[start:end] for member_name, (start, end) in ranges}


def _add_lists(node: PathStatistics, tape: Tape, lists: Tokens) -> None:
    lengths, _, values = tape.list_children(lists)
    node.add_list_lengths(lengths)
    if node.depth < MAX_NODE_DEPTH:
        elements = node.ensure_elements()
        if len(values):
            _add_columns([elements], [""], tape, values, np.array([0, len(values)]))


def _add_columns(
    nodes: Sequence[PathStatistics],
    names: Sequence[str],
    tape: Tape,
    tokens: Tokens,
    boundaries: Indices,
) -> None:
    """Add to each node its values, which lie between two of the increasing `boundaries`."""
    texts, is_container = read_scalars(tape, tokens)
    add_scalars(nodes, texts, boundaries)
    has_strings = np.logical_or.reduceat(find_strings(tokens), boundaries[:-1]).tolist()
    has_containers = np.logical_or.reduceat(is_container, boundaries[:-1]).tolist()
    for index, (start, end) in enumerate(pairwise(boundaries.tolist())):
        node = nodes[index]
        node.has_strings |= has_strings[index]
        if has_strings[index] and any(map(_CONTAINER_START.match, node.examples)):
            _add_embedded_json(node, tape, tokens[start:end])
        if has_containers[index]:
            containers = tokens[start:end][is_container[start:end]]
            is_page = get_kind(containers) == OBJECT
            if is_page.any():
                add_pages(node, tape, containers[is_page], names[index])
            if not is_page.all():
                _add_lists(node, tape, containers[~is_page])


def _add_embedded_json(node: PathStatistics, tape: Tape, tokens: Tokens) -> None:
    """Add the objects and arrays among `tokens`, and those in strings, to `node.embedded`."""
    tape = Tape.tokenize(get_string_buffers(tape.read_texts(tokens)))
    containers = tape.roots[np.isin(get_kind(tape.roots), [OBJECT, ARRAY])]
    if len(containers) and node.depth < MAX_NODE_DEPTH:
        boundaries = np.array([0, len(containers)])
        _add_columns([node.ensure_embedded()], [""], tape, containers, boundaries)


def iter_xml_modes(value: XmlValue, path: NodePath = ()) -> Iterator[tuple[NodePath, type]]:
    """Yield the declared groups and repeated elements in parsed XML. JSON cannot express them."""
    if isinstance(value, DeclaredGroup | RepeatedElements):
        yield path, type(value)
    if isinstance(value, dict):
        for name, member in value.items():
            if type(member) is not str:
                yield from iter_xml_modes(member, (*path, name))
    elif isinstance(value, list):
        for element in value:
            yield from iter_xml_modes(element, (*path, None))


def add_xml_mode(root: PathStatistics, path: NodePath, mode: type) -> None:
    """Record a result of `iter_xml_modes` in the node at `path`."""
    node = root
    for name in path:
        node = node.ensure_elements() if name is None else node.ensure_member(name)
    node.is_group |= mode is DeclaredGroup
    node.is_repeated_element |= mode is RepeatedElements
