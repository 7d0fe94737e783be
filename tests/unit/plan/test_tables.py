from bix_studio.plan.tables import build_plan, pin_generated_names
from bix_studio.rules.edits import replace_properties, set_table_name
from bix_studio.rules.property_path import CASE_PATH
from tests.support.rule_samples import make_rule

CONFLICTING_PATHS = (".ID", ".id", ".a.b", ".a_b", ".pxrunidentifier", ".x().x().v", ".x_x()")


def get_column_names(rule):
    """Return the column names by table name, without the run columns."""
    return {
        table.name: [
            column.name for column in table.get_columns_by_role("key", "subscript", "value")
        ]
        for table in build_plan(rule).tables
    }


def get_names_by_path(tables_or_columns):
    return {item.path: item.name for item in tables_or_columns}


def test_build_plan_creates_table_per_list_or_group():
    rule = make_rule(
        ".pyID",
        ".Customer.Address.City",
        ".Items().Taxes().Amount",
        ".Parties{}.Name",
        ".Tags()",
        ".Customer.Scores{}",
    )
    assert get_column_names(rule) == {
        "c": ["pzInsKey", "pyID", "Customer_Address_City"],
        "c_Items": ["pzInsKey", "Items_id"],
        "c_Items_Taxes": ["pzInsKey", "Items_id", "Taxes_id", "Amount"],
        "c_Parties": ["pzInsKey", "Parties_id", "Name"],
        "c_Tags": ["pzInsKey", "Tags_id", "Tags"],
        "c_Customer_Scores": ["pzInsKey", "Scores_id", "Scores"],
    }


def test_build_plan_orders_columns_by_role():
    table = build_plan(make_rule(".Items().Taxes().Amount")).tables[2]
    roles = [column.role for column in table.columns]
    assert roles == ["key", "subscript", "subscript", "run", "stamp", "value"]


def test_build_plan_adds_suffix_to_conflicting_names():
    column_names = get_column_names(make_rule(*CONFLICTING_PATHS))
    assert column_names["c"] == ["pzInsKey", "ID", "id_2", "a_b", "a_b_2", "pxrunidentifier_2"]
    assert column_names["c_x_x"][:3] == ["pzInsKey", "x_id", "x_id_2"]


def test_build_plan_is_not_cached_across_a_table_rename():
    rule = make_rule(".pyID")
    build_plan(rule)
    assert build_plan(set_table_name(rule, CASE_PATH, "claims")).main_table.name == "claims"


def test_pinned_names_survive_reordering():
    rule = make_rule(*CONFLICTING_PATHS)
    expected = build_plan(rule)
    pinned = pin_generated_names(rule)
    actual = build_plan(replace_properties(pinned, reversed(pinned.definition.properties)))
    assert get_names_by_path(actual.value_columns) == get_names_by_path(expected.value_columns)
    assert get_names_by_path(actual.tables) == get_names_by_path(expected.tables)
