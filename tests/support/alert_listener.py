"""An HTTP server on loopback that receives Apprise's json:// alerts."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

URL_ENV = "TEST_ALERT_URL"
URL_SECRET = "s3cr3t-token"
NOTIFICATIONS = f'\n[notifications]\nurl_env = "{URL_ENV}"\n'


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.alerts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def listen_for_alerts(monkeypatch):
    """Yield a server with `alerts`, `status` and `url`, and put that URL in URL_ENV."""
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.alerts = []
        server.status = 200
        server.url = f"json://127.0.0.1:{server.server_port}/{URL_SECRET}"
        monkeypatch.setenv(URL_ENV, server.url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
