"""Extracts cases from saved DX API responses."""

from typing import NamedTuple

import msgspec
from msgspec import Raw

from bix_studio.transform.batch import Document

# With these values of `records`, a case has the key and class that its response gives.
CASE_RESPONSE_PATHS = (".content()", ".data.caseInfo.content()")
_LIST_RESPONSE_CLASSES = ("Pega-API-DataExploration-Data", "Code-Pega-List")


class Record(NamedTuple):
    """A case's document, with the key and class that its envelope gives."""

    document: Document
    key: str | None = None
    class_name: str | None = None


class _CaseInfo(msgspec.Struct):
    ID: str
    content: Raw
    caseTypeID: str


class _CaseData(msgspec.Struct):
    caseInfo: _CaseInfo


class _CaseResponseV2(msgspec.Struct):
    data: _CaseData


class _ListResponse(msgspec.Struct):
    data: list[Raw] | None = None
    pxResults: list[Raw] | None = None
    hasMoreResults: bool | None = None
    pxObjClass: str = ""


def unwrap_response(document: Document) -> list[Record] | None:
    """Return the cases in `document`, or None if it is not a DX API response."""
    if not isinstance(document, bytes):
        return None
    case = _try_decode(document, _CaseInfo)
    if case is None and (case_response := _try_decode(document, _CaseResponseV2)):
        case = case_response.data.caseInfo
    if case is not None:
        return [Record(bytes(case.content), case.ID, case.caseTypeID)]
    if response := _try_decode(document, _ListResponse):
        is_paged = response.hasMoreResults is not None and response.data is not None
        if is_paged or response.pxObjClass in _LIST_RESPONSE_CLASSES:
            return [Record(bytes(row)) for row in response.data or response.pxResults or ()]
    return None


def infer_response_path(document: Document) -> str | None:
    """Return the `records` value for `document`, or None if it is not a DX API response."""
    if not isinstance(document, bytes) or unwrap_response(document) is None:
        return None
    if _try_decode(document, _CaseInfo):
        return CASE_RESPONSE_PATHS[0]
    if _try_decode(document, _CaseResponseV2):
        return CASE_RESPONSE_PATHS[1]
    response = msgspec.json.decode(document, type=_ListResponse)
    return ".pxResults()" if response.data is None else ".data()"


def _try_decode[Response](document: bytes, response_type: type[Response]) -> Response | None:
    try:
        return msgspec.json.decode(document, type=response_type)
    except ValueError, RecursionError:
        return None
