# shellcheck shell=bash disable=SC2154
# Apache Thrift's Python library, as a DRPC client.
export TINE_TEST_THRIFT_PYTHON=$cache/thrift/bin/python
if ! "$TINE_TEST_THRIFT_PYTHON" -c 'import thrift' 2>/dev/null; then
    python3 -m venv --clear "$cache/thrift"
    "$cache/thrift/bin/pip" install --quiet --disable-pip-version-check thrift==0.22.0
fi
