"""Generation of the XML Schema of a rule's XML output."""

from lxml import etree
from lxml.builder import ElementMaker

from bix_studio.plan.tables import EXTRACT_TIME_COLUMN, Plan
from bix_studio.plan.xml.layout import (
    LayoutElement,
    build_xml_layout,
    get_key_attribute_name,
    get_root_element_name,
)
from bix_studio.rules.model import Rule
from bix_studio.rules.property_path import LIST
from bix_studio.rules.value_types import DataType

_XS_NAMESPACE = "http://www.w3.org/2001/XMLSchema"
xs = ElementMaker(namespace=_XS_NAMESPACE, nsmap={"xs": _XS_NAMESPACE})

# Validators need to support only 18 digits in xs:decimal, so longer numbers use a string pattern.
_MAX_PORTABLE_DIGITS = 18
_NUMBER_PATTERNS = {"integer": "-?[0-9]+", "decimal": r"-?[0-9]+(\.[0-9]+)?"}
# Other value types have the same name in XML Schema.
_XS_TYPE_NAMES = {"text": "string", "json": "string", "datetime": "dateTime"}


def generate_xsd(rule: Rule, plan: Plan) -> str:
    """Return the XSD document that the rule's XML output validates against."""
    case_type = xs.complexType(
        _declare_children(build_xml_layout(plan)),
        _declare_attribute(get_key_attribute_name(rule), "xs:string"),
        *_declare_run_attributes(rule),
    )
    root_type = xs.complexType(
        xs.sequence(_declare_repeated_element("item", case_type)), *_declare_run_attributes(rule)
    )
    number_types = [
        xs.simpleType(xs.restriction(xs.pattern(value=pattern), base="xs:string"), name=name)
        for name, pattern in _NUMBER_PATTERNS.items()
    ]
    schema = xs.schema(xs.element(root_type, name=get_root_element_name(rule)), *number_types)
    text = etree.tostring(schema, encoding="unicode", pretty_print=True)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}'


def _declare_attribute(name: str, type_name: str) -> etree._Element:
    return xs.attribute(name=name, type=type_name, use="required")


def _declare_run_attributes(rule: Rule) -> list[etree._Element]:
    if not rule.definition.include_run_columns:
        return []
    return [
        _declare_attribute(rule.definition.run_column, "xs:string"),
        _declare_attribute(EXTRACT_TIME_COLUMN, "xs:dateTime"),
    ]


def _declare_repeated_element(
    name: str, element_type: etree._Element, **attributes: str
) -> etree._Element:
    return xs.element(element_type, name=name, minOccurs="0", maxOccurs="unbounded", **attributes)


def _get_type_name(data_type: DataType) -> str:
    has_portable_precision = data_type.precision and data_type.precision <= _MAX_PORTABLE_DIGITS
    if data_type.type in _NUMBER_PATTERNS and not has_portable_precision:
        return data_type.type
    return f"xs:{_XS_TYPE_NAMES.get(data_type.type, data_type.type)}"


def _declare_children(page: LayoutElement) -> etree._Element:
    return xs.sequence(*map(_declare_element, page.children.values()))


def _declare_element(element: LayoutElement) -> etree._Element:
    declaration = xs.element(name=element.name, minOccurs="0")
    if element.repeating_type:
        declaration.append(_declare_collection_type(element))
    elif element.column:
        declaration.set("type", _get_type_name(element.column.data_type))
    else:
        declaration.append(xs.complexType(_declare_children(element)))
    return declaration


def _declare_collection_type(element: LayoutElement) -> etree._Element:
    """Declare a list or group: a sequence of `rowdata` elements, each with its subscript."""
    subscript_type = "xs:positiveInteger" if element.path[-1].mode == LIST else "xs:string"
    subscript = _declare_attribute("REPEATINGINDEX", subscript_type)
    if element.column:
        value_type = _get_type_name(element.column.data_type)
        row_type = xs.complexType(xs.simpleContent(xs.extension(subscript, base=value_type)))
        rows = _declare_repeated_element("rowdata", row_type, nillable="true")
    else:
        row_type = xs.complexType(_declare_children(element), subscript)
        rows = _declare_repeated_element("rowdata", row_type)
    mode = xs.attribute(name="REPEATINGTYPE", type="xs:string", fixed=element.repeating_type)
    return xs.complexType(xs.sequence(rows), mode)
