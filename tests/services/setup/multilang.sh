# shellcheck shell=bash disable=SC2154
# pystorm, for spouts and bolts in Python, and Node for a bolt without a library.
command -v node >/dev/null || debian nodejs

export TINE_TEST_PYSTORM_PYTHON=$cache/pystorm/bin/python
if ! "$TINE_TEST_PYSTORM_PYTHON" -c 'import pystorm' 2>/dev/null; then
    python3 -m venv --clear "$cache/pystorm"
    "$cache/pystorm/bin/pip" install --quiet --disable-pip-version-check pystorm==3.1.4
fi
