"""Listing a data view while its rows change, with and without comparison of text keys."""

import random
from contextlib import closing

import pytest

from bix_studio.databases.connections import Endpoint
from bix_studio.errors import BixError
from bix_studio.rules.logic import And
from bix_studio.sources.api.client import PegaClient
from bix_studio.sources.api.data_view import DataView
from bix_studio.sources.api.paging import ViewPager, choose_page
from tests.support import fake_pega, servers

KEYS = [f"W S-{number:04}" for number in range(0, 1200, 3)]


@pytest.fixture
def pega():
    with fake_pega.FakePegaServer({"pzInsKey": key} for key in KEYS) as server:
        server.max_page_size = 5000
        yield server


@pytest.fixture
def list_keys(pega):
    """List the view's keys, calling `after_page` with the keys so far after each page."""
    endpoint = Endpoint(url=pega.address, user=servers.USER, secret=servers.PASSWORD)
    with closing(PegaClient(endpoint, False, 5000, 60)) as client:
        view = DataView(client, "D_List", "pzInsKey", {})

        def run_listing(after_page=lambda keys: None, after_key=None, page_size=60):
            keys = []
            for rows in ViewPager(view, ["pzInsKey"], And(), And(), page_size).iter_pages(
                after_key
            ):
                keys += map(view.get_key, rows)
                after_page(keys)
            return keys

        yield run_listing


@pytest.mark.parametrize("max_page_size", [50, 200, 5000])
def test_chosen_page_contains_index_and_later_rows(max_page_size):
    for index in random.Random(1).sample(range(3_000_000), 200):
        size, number = choose_page(index, max_page_size)

        assert number * size <= index < (number + 1) * size - 1


@pytest.mark.parametrize("compares_text", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_listing_has_each_unchanged_row_once_despite_edits(pega, list_keys, compares_text, seed):
    pega.compares_text = compares_text
    generator = random.Random(seed)
    unchanged_keys = set(KEYS)

    def edit_cases(keys):
        for key in [*generator.sample(KEYS, 25), *keys[len(keys) - generator.randrange(4) :]]:
            pega.cases.pop(key, None)
            unchanged_keys.discard(key)
        for number in generator.sample(range(1200), generator.choice([0, 80])):
            key = f"W S-{number:04}"
            pega.cases[key] = {"pzInsKey": key}

    keys = list_keys(edit_cases)

    assert unchanged_keys <= set(keys)
    assert len(keys) == len(set(keys))


def test_listing_continues_when_every_listed_row_leaves_view(pega, list_keys):
    def remove_cases(keys):
        for key in keys:
            pega.cases.pop(key, None)

    assert list_keys(remove_cases) == KEYS


def test_comparison_that_matches_nothing_is_not_used(pega, list_keys, monkeypatch):
    pega.compares_text = True
    monkeypatch.setitem(fake_pega.COMPARATORS, "GTE", lambda left, right: False)

    assert list_keys() == KEYS


def test_keyset_listing_resumes_after_deleted_key(pega, list_keys):
    pega.compares_text = True
    del pega.cases[KEYS[100]]

    assert list_keys(after_key=KEYS[100]) == KEYS[101:]


def test_numbered_listing_refuses_to_resume_after_deleted_key(pega, list_keys):
    del pega.cases[KEYS[100]]

    with pytest.raises(BixError, match="no longer in it"):
        list_keys(after_key=KEYS[100])


def test_repeated_key_is_error(pega, list_keys):
    pega.cases["copy"] = {"pzInsKey": KEYS[70]}

    with pytest.raises(BixError, match="same key"):
        list_keys()


@pytest.mark.parametrize("compares_text", [False, True])
def test_page_size_is_halved_after_timeout(pega, list_keys, compares_text):
    pega.compares_text = compares_text
    pega.timeout_page_size = 200

    assert list_keys(page_size=5000) == KEYS
    sizes = [query["paging"]["pageSize"] for query in pega.queries]
    assert [size for size in sizes if size >= 200] == [5000, 2500, 1250, 625, 312]


def test_timeout_at_minimum_page_size_is_reported(pega, list_keys):
    pega.timeout_page_size = 10

    with pytest.raises(BixError, match="HTTP 599, The query timed out"):
        list_keys()


def test_every_query_requests_extended_timeout(pega, list_keys):
    list_keys()

    assert {query.get("useExtendedTimeout") for query in pega.queries} == {True}


def test_extended_timeout_is_dropped_if_rejected(list_keys, monkeypatch):
    monkeypatch.setattr(fake_pega, "REQUEST_MEMBERS", {"paging", "query"})

    assert list_keys() == KEYS
