"""A loopback HTTP server that validates requests as the public specification of Pega's DX API does."""

import base64
import json
import operator
import threading
from collections import Counter
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qs, unquote

from tests.support.servers import PASSWORD, PASSWORD_ENV, USER

DEFAULT_FIELDS = ("pzInsKey", "pxObjClass", "pyStatusWork", "pxUpdateDateTime")
COMPARATORS = {
    "EQ": operator.eq,
    "GT": operator.gt,
    "GTE": operator.ge,
    "LT": operator.lt,
    "LTE": operator.le,
    "STARTS_WITH": str.startswith,
}
ORDER_COMPARATORS = {"GT", "GTE", "LT", "LTE"}  # Documented for numbers and dates only.
REQUEST_MEMBERS = {"dataViewParameters", "paging", "query", "useExtendedTimeout"}
VIEW_PATH = "/prweb/api/application/v2/data_views/D_List"
BASIC_AUTHORIZATION = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


class FakeResponse(NamedTuple):
    """`body` is bytes, or a value to encode as JSON."""

    status: int
    body: object = b"{}"
    headers: dict | None = None


class FakePegaServer(ThreadingHTTPServer):
    """Serves `cases` through the data view D_List and the case API."""

    def __init__(self, cases):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.cases = {case["pzInsKey"]: case for case in cases}
        self.address = f"http://127.0.0.1:{self.server_port}/prweb"
        self.settings = {
            "api": self.address,
            "data_view": "D_List",
            "user": USER,
            "password_env": PASSWORD_ENV,
            "requests_per_second": 5000,
        }
        self.request_paths = []
        self.issued_tokens = []
        self.max_token_uses = 10**6
        self.max_page_size = 7
        self.supported_comparators = {*COMPARATORS, "IS_NULL"}
        self.compares_text = False
        self.default_fields = DEFAULT_FIELDS
        self.parameter_names = ()  # Each is required, and must equal the case's property.
        self.timeout_page_size = 5001  # A query for this many rows or more times out.
        self.queries = []
        self.intercept = lambda path: None  # May return a FakeResponse to send instead.
        self.lock = threading.Lock()
        self._authorization_counts = Counter()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def fetched_keys(self):
        """The keys requested from the case API, in order."""
        case_paths = [path for path in self.request_paths if "/cases/" in path]
        return [unquote(path.rpartition("/")[2]) for path in case_paths]

    def create_response(self, path, authorization, body):
        """Record a request and return its response."""
        self.request_paths.append(path)
        if response := self.intercept(path):
            return response
        if path == "/prweb/PRRestService/oauth2/v1/token":
            return self._issue_token(parse_qs(body.decode()))
        if not self._is_authorized(authorization):
            return FakeResponse(401)
        if path == VIEW_PATH:
            return self._query_data_view(json.loads(body))
        if path == f"{VIEW_PATH}/metadata":
            return self._get_metadata()
        if "/data_views/" in path:
            return create_error(404, "Data view not found")
        return self._get_case(unquote(path.removeprefix("/prweb/api/v1/cases/")))

    def _issue_token(self, form):
        expected_form = {
            "grant_type": ["client_credentials"],
            "client_id": [USER],
            "client_secret": [PASSWORD],
        }
        if form != expected_form:
            return FakeResponse(401, {"error": "invalid_client"})
        token = f"token{len(self.issued_tokens)}"
        self.issued_tokens.append(token)
        grant = {"access_token": token, "token_type": "bearer", "expires_in": 3600}
        return FakeResponse(200, grant)

    def _is_authorized(self, authorization):
        self._authorization_counts[authorization] += 1
        if authorization in [f"Bearer {token}" for token in self.issued_tokens]:
            return self._authorization_counts[authorization] <= self.max_token_uses
        return authorization == BASIC_AUTHORIZATION

    def _get_case(self, key):
        if key not in self.cases:
            error = {"ID": "Pega_API_002", "message": "Case not found for the given parameter ID"}
            return FakeResponse(404, {"errors": [error]})
        body = {"ID": key, "pxObjClass": "Pega-API-CaseManagement-Case", "content": self.cases[key]}
        return FakeResponse(200, body)

    def _get_metadata(self):
        names = dict.fromkeys(name for case in self.cases.values() for name in case)
        body = {
            "isQueryable": True,
            "fields": [{"fieldID": name} for name in names],
            "parameters": [{"name": name} for name in self.parameter_names],
        }
        return FakeResponse(200, body)

    def _find_request_error(self, request):
        paging = request.get("paging", {})
        if request.keys() - REQUEST_MEMBERS:
            return "Unknown request member"
        if "maxResultsToFetch" in paging and len(paging) > 1:
            return "maxResultsToFetch cannot be combined with pageNumber or pageSize"
        if not 1 <= paging.get("pageSize", 100) <= 5000 or paging.get("pageNumber", 1) < 1:
            return "Invalid paging"
        if request.get("dataViewParameters", {}).keys() != set(self.parameter_names):
            return "Required parameter is missing"
        conditions = request.get("query", {}).get("filter", {}).get("filterConditions", {})
        for condition in conditions.values():
            comparator = condition["comparator"]
            is_text = not condition["lhs"]["field"].endswith("DateTime")
            if comparator not in self.supported_comparators:
                return "Invalid comparator"
            if comparator == "STARTS_WITH" and not is_text:
                return "Invalid comparator for a date field"
            if comparator in ORDER_COMPARATORS and is_text and not self.compares_text:
                return "Invalid comparator for a text field"
        return None

    def _query_data_view(self, request):
        self.queries.append(request)
        if message := self._find_request_error(request):
            return create_error(400, message)
        query = request.get("query", {})
        page_size = request.get("paging", {}).get("pageSize", 100)
        if page_size >= self.timeout_page_size:
            return create_error(599, "The query timed out")
        conditions = query.get("filter", {}).get("filterConditions", {})
        logic = query.get("filter", {}).get("logic", "True")
        rows = [case for case in self.cases.values() if _matches_filter(case, logic, conditions)]
        for name, value in request.get("dataViewParameters", {}).items():
            rows = [case for case in rows if case.get(name) == value]
        for order in query.get("sortBy", ()):
            rows.sort(key=operator.itemgetter(order["field"]), reverse=order["type"] == "DESC")
        fields = [selected["field"] for selected in query.get("select", ())] or self.default_fields
        page_size = min(page_size, self.max_page_size)
        rows = rows[(request.get("paging", {}).get("pageNumber", 1) - 1) * page_size :]
        data = [{field: case.get(field) for field in fields} for case in rows[:page_size]]
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        body = {
            "fetchDateTime": now,
            "pxObjClass": "Pega-API-DataExploration-Data",
            "resultCount": len(data),
            "data": data,
            "hasMoreResults": len(rows) > page_size,
        }
        return FakeResponse(200, body)


def create_error(status, message):
    """Return an error in the form that the specification gives for data views."""
    return FakeResponse(status, {"errorClassification": "Error", "localizedValue": message})


def _matches_filter(case, logic, conditions):
    results = {
        label: _matches_condition(case, condition) for label, condition in conditions.items()
    }
    return eval(logic.replace("AND", "and").replace("OR", "or"), results)


def _matches_condition(case, condition):
    value = case.get(condition["lhs"]["field"])
    if condition["comparator"] == "IS_NULL":
        return value is None
    compare = COMPARATORS[condition["comparator"]]
    return value is not None and compare(value, condition["rhs"]["value"])


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        request_body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            status, body, headers = self.server.create_response(
                self.path, self.headers["Authorization"], request_body
            )
        self.send_response(status)
        for name, value in (headers or {}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass
