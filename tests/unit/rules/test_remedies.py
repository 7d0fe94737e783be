"""Messages carry references, which the GUI rewords and offers remedies for."""

import ast
import pickle
import re
from pathlib import Path

import pytest

import bix_studio
from bix_studio.errors import BixError, RuleError, ValidationIssue
from bix_studio.messages import Message, name_option, name_script, name_setting, suggest_change
from bix_studio.rules.model import ChildList, Rule, SourceSettings
from bix_studio.rules.remedies import RemedyAction, reword_message
from bix_studio.rules.run_options import OPTION_SPECS
from bix_studio.rules.setting_labels import SECTION_LABELS, describe_field, iter_setting_fields

PACKAGE_DIRECTORY = Path(bix_studio.__file__).parent
# These modules print to a terminal, generate code, or describe the syntax of the rule file itself.
EXEMPT_PATTERN = re.compile(
    r"^(cli|sample|api|ui/__init__|transform/kernels|rules/loader|messages)"
)
SQL_PATTERN = re.compile(r"\b(CREATE|SELECT|WHERE|AND|SET|UPDATE)\b")


def iter_module_nodes():
    """Yield each module's name with all of its syntax nodes."""
    for file in PACKAGE_DIRECTORY.rglob("*.py"):
        name = file.relative_to(PACKAGE_DIRECTORY).as_posix()
        if not EXEMPT_PATTERN.match(name):
            yield name, list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))


def is_call_to(node, *function_names):
    return isinstance(node, ast.Call) and getattr(node.func, "id", "") in function_names


def iter_displayed_texts(nodes):
    """Yield the string constants that contain a space, except docstrings and terminal wording."""
    hidden_nodes = {node.value for node in nodes if isinstance(node, ast.Expr)}
    for node in nodes:
        if is_call_to(node, "Reference", "name_script"):
            hidden_nodes.update(ast.walk(node.args[node.func.id == "name_script"]))
    for node in nodes:
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
        if is_text and node not in hidden_nodes and " " in node.value:
            yield node.value


def list_first_arguments(*function_names):
    return [
        node.args[0].value
        for _, nodes in iter_module_nodes()
        for node in nodes
        if is_call_to(node, *function_names) and isinstance(node.args[0], ast.Constant)
    ]


def test_no_message_names_command_option_key_or_index_outside_reference():
    keys = {field.partition(".")[2] for field in iter_setting_fields()} | {"type", "mask"}
    compound_keys = "|".join(key for key in keys if "_" in key.strip("_"))
    sections = "|".join([*SECTION_LABELS, "notifications"])
    pattern = re.compile(
        rf"\bbix [a-z]|(^|\s)(-[a-zA-Z]\b|--[a-z])| \[({sections})\]|[a-z]\[\d+\][.:]"
        rf"|(?<![\w.])(({compound_keys})\b|({'|'.join(keys)}) = )"
    )
    texts = [
        (name, text)
        for name, nodes in iter_module_nodes()
        for text in iter_displayed_texts(nodes)
        if not SQL_PATTERN.search(text)
    ]

    assert len(texts) > 1000
    assert [f"{name}: {text}" for name, text in texts if pattern.search(text)] == []


def test_no_hint_is_formatted_into_plain_text():
    locations = [
        (name, node.lineno)
        for name, nodes in iter_module_nodes()
        for node in nodes
        if isinstance(node, ast.FormattedValue) and getattr(node.value, "attr", "") == "hint"
    ]

    assert locations == []


def test_referenced_settings_exist():
    fields = {
        field for field in list_first_arguments("name_setting", "suggest_change") if "." in field
    }

    assert len(fields) > 10
    assert fields <= set(iter_setting_fields())


def test_referenced_options_exist():
    names = set(list_first_arguments("name_option"))

    assert len(names) > 5
    assert names <= {spec.names[0] for spec in OPTION_SPECS.values()}


@pytest.mark.parametrize(
    ("reference", "terminal_text", "gui_text", "expected_action", "expected_field"),
    [
        (
            suggest_change("file_specification.overwrite", True),
            "Set overwrite = true.",
            "Turn on “Overwrite existing files”.",
            RemedyAction.SET_SETTING,
            "file_specification.overwrite",
        ),
        (
            name_setting("source.query_timeout", with_section=True),
            "query_timeout in [source].",
            "“Query timeout”.",
            RemedyAction.SHOW_SETTING,
            "source.query_timeout",
        ),
        (
            name_option("--full-load"),
            "--full-load.",
            "“Full load”.",
            RemedyAction.RUN_WITH_FLAG,
            "full_load",
        ),
        (name_option("-b"), "-b.", "“Chunk size”.", RemedyAction.SHOW_RUN_OPTION, "batch_size"),
        (
            name_script("alter", "bix ddl --alter"),
            "bix ddl --alter.",
            "The ALTER script.",
            RemedyAction.SHOW_SCRIPT,
            "alter",
        ),
    ],
)
def test_reference_gets_label_and_remedy(
    reference, terminal_text, gui_text, expected_action, expected_field
):
    message = Message(t"{reference}.")

    text, (remedy,) = reword_message(message)

    assert (message, text) == (terminal_text, gui_text)
    assert (remedy.action, remedy.field) == (expected_action, expected_field)


def test_references_survive_nesting_and_pickling():
    error = BixError("It exists.", Message(t"Use {name_option('-k')}."))
    wrapper = pickle.loads(pickle.dumps(ValueError(Message(t"{1000:,} failed: {error}"))))

    assert reword_message(str(wrapper)).text == "1,000 failed: It exists. Use “Run identifier”."


def test_rule_error_names_setting_without_index():
    error = RuleError([ValidationIssue("source.lists[2].path", "It is empty.")])

    text, (remedy,) = reword_message(str(error))

    assert text == "The rule has a problem:\n  Child table, path: It is empty."
    assert remedy.field == "source.lists[2].path"


def test_user_text_is_not_reworded():
    column_name = "set overwrite = true --full-load"

    assert reword_message(Message(t"No {column_name}.")) == (f"No {column_name}.", ())


def test_field_is_described_by_item_name_not_index():
    rule = Rule(name="", source=SourceSettings(lists=(ChildList(path=".A()", table="", on={}),)))

    assert describe_field("source.lists[0].table", rule) == "Child table .A(), table"
