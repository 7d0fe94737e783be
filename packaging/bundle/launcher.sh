#!/bin/sh
# -I makes the interpreter ignore the user's PYTHONPATH and site-packages.
bundle_directory=$(dirname "$(readlink -f "$0")")
exec "$bundle_directory/@RUNTIME@/bin/python" -I -m @MODULE@ "$@"
