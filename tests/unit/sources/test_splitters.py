"""The JSON and XML splitters agree with full parsers, wherever a block ends."""

import io
import json
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from bix_studio.rules.property_path import parse_path
from bix_studio.sources.files import xml_splitter
from bix_studio.sources.files.context import ReadContext
from bix_studio.sources.files.json_splitter import JsonSplitter

json_values = st.recursive(
    st.none() | st.integers() | st.text('\\"[]{},:a', max_size=5),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.text('\\"r]', max_size=2), children, max_size=3)
    ),
    max_leaves=8,
)

XML_FRAGMENTS = ["", "\n", "item>", "é!?", "<item/>", "<items/>", "<n:item/>", '<a b="item/>"/>']
XML_SECTIONS = [
    template.format(tag)
    for template in ("<!--{}-->", "<![CDATA[{}]]>", "<?p {}?>")
    for tag in ("</item>", "<item>", "<?", "<![CDATA[")
]
XML_ELEMENT_TEMPLATES = ["<item>{}</item >", "<item\nb='/>'>{}</item>", "<n:a>{}</n:a>"]
xml_contents = st.recursive(
    st.sampled_from(XML_FRAGMENTS + XML_SECTIONS),
    lambda children: (
        st.builds(str.__add__, children, children)
        | st.builds(str.format, st.sampled_from(XML_ELEMENT_TEMPLATES), children)
    ),
    max_leaves=6,
)


def canonicalize_xml(element):
    return etree.tostring(element, method="c14n", with_comments=False)


@given(
    cases=st.lists(json_values, max_size=4),
    sibling=json_values,
    block_bytes=st.integers(1, 9) | st.sampled_from([63, 64, 65, 128, 1000]),
    indent=st.sampled_from([None, 1]),
    depth=st.integers(0, 3),
)
def test_json_splitter_yields_original_cases(cases, sibling, block_bytes, indent, depth):
    content = cases
    for _ in range(depth):
        content = [{"before": sibling, "r": content, "after": sibling}]
    splitter = JsonSplitter(io.BytesIO(json.dumps(content, indent=indent).encode()), block_bytes)
    records_path = parse_path(".r()" * depth) if depth else None

    assert list(map(json.loads, splitter.iter_documents(records_path))) == cases


@given(
    contents=st.lists(xml_contents, max_size=4),
    separator=st.sampled_from(["", "<!--<item>-->"]),
    block_bytes=st.integers(43, 93),
)
def test_xml_splitter_yields_same_cases_as_parser(contents, separator, block_bytes):
    items = (f'<item id="{index}">{content}</item>' for index, content in enumerate(contents))
    data = f'<all xmlns:n="urn:n" pxExtractDateTime="">{separator.join(items)}</all>'.encode()
    parser = etree.XMLParser(remove_pis=True, remove_comments=True)
    expected = [(item.get("id"), canonicalize_xml(item)) for item in etree.fromstring(data, parser)]

    with mock.patch.object(xml_splitter, "BLOCK_BYTES", block_bytes):
        records = list(xml_splitter.iter_xml_records(io.BytesIO(data), ReadContext(), "c.xml"))

    actual = [
        (record.key, canonicalize_xml(etree.fromstring(record.document, parser)))
        for record in records
    ]
    assert actual == expected
