"""Overrides the paths that the bundle's interpreter records from the directory it was built in."""

import os
import sys

# The trust stores of Debian, Red Hat and SUSE, then the bundle's own. Windows' store needs no file.
CERTIFICATE_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    os.path.join(sys.prefix, "ssl", "cacert.pem"),
)

os.environ.setdefault("PYTHONTZPATH", "")  # zoneinfo then uses the tzdata package.
if os.name == "posix":
    os.environ.setdefault("OPENSSL_CONF", os.path.join(sys.prefix, "ssl", "openssl.cnf"))
    os.environ.setdefault("SSL_CERT_DIR", "/etc/ssl/certs")
    os.environ.setdefault("SSL_CERT_FILE", next(filter(os.path.exists, CERTIFICATE_FILES), ""))
