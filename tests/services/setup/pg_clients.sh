# shellcheck shell=bash disable=SC2154
# PostgreSQL's own clients: psql and pgbench, psycopg 2 and 3, and the JDBC driver.
{ psql --version && pgbench --version; } >/dev/null 2>&1 || debian postgresql-client postgresql
{ command -v javac && command -v mvn; } >/dev/null || debian default-jdk-headless maven

export TINE_TEST_PSYCOPG_PYTHON=$cache/psycopg/bin/python
if ! "$TINE_TEST_PSYCOPG_PYTHON" -c 'import psycopg, psycopg2' 2>/dev/null; then
    python3 -m venv --clear "$cache/psycopg"
    "$cache/psycopg/bin/pip" install --quiet --disable-pip-version-check 'psycopg[binary]==3.3.11' psycopg2-binary==2.9.13
fi

export TINE_TEST_JDBC=$cache/postgresql-42.7.15.jar
[[ -f $TINE_TEST_JDBC ]] ||
    mvn --quiet --batch-mode dependency:copy -Dartifact=org.postgresql:postgresql:42.7.15 -DoutputDirectory="$cache"
