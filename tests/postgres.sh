#!/usr/bin/env bash
# Runs the SQL tests on a PostgreSQL cluster made for the purpose, which listens on no port.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:?set PYTHON, or run make postgres}
programs=${POSTGRES_BIN:-$(ls -d /usr/lib/postgresql/*/bin | sort -V | tail -1)}
folder=$(mktemp -d)

as_owner=()
if [ "$(id -u)" = 0 ]; then  # the server refuses to run as root
    chown postgres "$folder"
    as_owner=(runuser -u postgres --)
fi
server() { (cd "$folder" && "${as_owner[@]}" "$programs/$1" -D data "${@:2}" > /dev/null); }

trap 'server pg_ctl stop -m immediate; rm -rf "$folder"' EXIT
server initdb --username tester --auth trust --encoding UTF8 --locale C --no-sync
server pg_ctl start --wait --log log -o "-c listen_addresses='' -c unix_socket_directories=$folder"

GLMNET_BRIDGE_TEST_POSTGRES="host=$folder user=tester dbname=postgres" \
    "$python" -m pytest -q tests/export --ignore tests/export/test_refusals.py -k "not automatic and not image" "$@"
