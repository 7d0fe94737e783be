import pytest

from tests.support.warehouse import Warehouse


@pytest.fixture
def create_warehouse(tmp_path, create_database):
    """Create a Warehouse whose source has the cases A, B and C with the value 1."""

    def create(target=None, load="replace"):
        source = create_database("sqlite")
        warehouse = Warehouse(tmp_path, source, target or create_database("sqlite"), load)
        for key in "ABC":
            warehouse.upsert_case(key, "1")
        return warehouse

    return create


@pytest.fixture
def warehouse(create_warehouse):
    return create_warehouse()
