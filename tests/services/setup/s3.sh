# shellcheck shell=bash disable=SC2154
# An S3 server, SeaweedFS from conda-forge; curl, which signs its own requests; and DuckDB, to read what Tine writes.
export TINE_TEST_WEED=$cache/seaweedfs/bin/weed
if [[ ! -x $TINE_TEST_WEED ]]; then
    command -v micromamba >/dev/null || { echo "install micromamba, which fetches SeaweedFS" >&2 && exit 1; }
    micromamba create --quiet --yes --prefix "$cache/seaweedfs" --channel conda-forge seaweedfs=4.18
fi
command -v curl >/dev/null || debian curl

export TINE_TEST_DUCKDB_PYTHON=$cache/duckdb/bin/python
if ! "$TINE_TEST_DUCKDB_PYTHON" -c 'import duckdb' 2>/dev/null; then
    python3 -m venv --clear "$cache/duckdb"
    "$cache/duckdb/bin/pip" install --quiet --disable-pip-version-check --requirement bench/requirements/base.txt
fi
