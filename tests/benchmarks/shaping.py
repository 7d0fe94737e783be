"""The cost of shaping, relative to the same rule without it."""

import os
import resource
import statistics
from dataclasses import replace

from bix_studio.rules.loader import load_rule
from bix_studio.rules.model import CalculatedColumn, Condition, Lookup, Property, RowFilter
from tests.benchmarks import case_generator
from tests.benchmarks.commands import create_bix_command, measure_commands
from tests.benchmarks.output_digests import count_written_cases

MASK_KEY_ENV = "BIX_BENCHMARK_MASK_KEY"
LOOKUP_SAMPLE_SIZE = 2000


def write_shaped_rule(workloads, plain_rule_file):
    """Add a row filter, a lookup, a keyed hash of a unique value and a formula to a rule."""
    skus = {case_generator.generate_line_item()["SKU"] for _ in range(LOOKUP_SAMPLE_SIZE)}
    lines = ["SKU,Product", *(f"{sku},Product {sku}" for sku in sorted(skus))]
    (workloads.directory / "products.csv").write_text("\n".join(lines), encoding="utf-8")
    os.environ[MASK_KEY_ENV] = "benchmark"
    properties = [
        replace(selected, mask="hash") if selected.path == ".pyID" else selected
        for selected in load_rule(plain_rule_file).definition.properties
    ]
    condition = Condition(property=".LineItems().Quantity", operator="greater than", value=1)
    amount = CalculatedColumn(
        table=".LineItems()",
        column="amount",
        expression="Quantity * UnitPrice",
        type="decimal",
        scale=2,
    )
    return workloads.write_rule(
        "shaped",
        plain_rule_file,
        source__lookups=(Lookup(path=".LineItems().Item", file="products.csv", on={"SKU": "SKU"}),),
        definition__properties=(*properties, Property(path=".LineItems().Item.Product")),
        definition__calculated_columns=(amount,),
        definition__mask_key_env=MASK_KEY_ENV,
        filter_criteria__row_filters=(RowFilter(path=".LineItems()", conditions=(condition,)),),
    )


def measure_processor_seconds(command, directory):
    """Run `command`, and return its user and system time."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command.execute(directory)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def measure_shaping(workloads):
    plain_rule_file = workloads.write_sqlite_rule()
    plain, shaped = (
        create_bix_command("run", rule_file, get_digest=count_written_cases)
        for rule_file in (plain_rule_file, write_shaped_rule(workloads, plain_rule_file))
    )
    plain_count, shaped_count = measure_commands(workloads, plain, shaped)
    assert shaped_count == plain_count, f"The shaped rule wrote {shaped_count} cases."
    ratio = statistics.median(
        measure_processor_seconds(shaped, workloads.directory)
        / measure_processor_seconds(plain, workloads.directory)
        for _ in range(max(workloads.repeat_count, 1))
    )
    yield (
        f"A row filter, a lookup, a mask and a formula, {shaped_count:,} cases",
        f"{shaped.median_seconds:.2f} ({ratio:.2f}× the plain rule's processor time)",
        f"{shaped.peak_mib} (plain: {plain.peak_mib})",
        "1.5×",
    )
