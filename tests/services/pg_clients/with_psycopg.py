"""Uses the shop with psycopg 3 and 2, at their default settings. The argument is its URL."""

import datetime as dt
import sys
import uuid
from decimal import Decimal

import psycopg
import psycopg2

URL = sys.argv[1]
VALUES = [
    ("BOOLEAN", True),
    ("SMALLINT", -7),
    ("BIGINT", 2**62),
    ("DOUBLE", 0.1),
    ("DECIMAL(30, 15)", Decimal("-12.000000000000345")),
    ("TEXT", "it's 새 \\ ${x}"),
    ("BYTEA", b"\x00\xff'"),
    ("DATE", dt.date(1999, 12, 31)),
    ("TIME", dt.time(1, 2, 3, 40)),
    ("TIMESTAMP", dt.datetime(2024, 2, 29, 1, 2, 3, 4)),
    ("TIMESTAMPTZ", dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=9)))),
    ("INTERVAL", dt.timedelta(days=-3, seconds=5, microseconds=6)),
    ("INT[]", [1, None, 3]),
    ("TEXT[]", ["a,b", "", 'c"']),
]
INSERT = "INSERT INTO items VALUES (2, %s, %s, %s)"


def one(connection, sql, arguments=None, **options):
    return connection.execute(sql, arguments, **options).fetchone()[0]


def refusal(action):
    try:
        action()
    except psycopg.Error as error:
        return error.sqlstate
    return None


with psycopg.connect(URL) as connection, psycopg.connect(URL, autocommit=True) as other:
    for of, value in VALUES:
        other.execute(f"CREATE TABLE t (v {of})")
        for placeholder in ["%s", "%t", "%b"]:
            other.execute(f"INSERT INTO t VALUES ({placeholder})", [value])
        for binary in [False, True]:
            found = other.execute("SELECT v FROM t", binary=binary).fetchall()
            assert found == [(value,)] * 3, (of, found)
        other.execute("DROP TABLE t")
    key = uuid.uuid4()
    assert one(other, "SELECT %s", [key]) == str(key)

    connection.cursor().executemany(INSERT, [(key, f"item {key}", Decimal(key) / 4) for key in range(100, 1100)])
    assert (one(connection, "SELECT count(*) FROM items"), one(other, "SELECT n FROM stock")) == (1001, 1)
    connection.commit()
    # After five runs psycopg prepares a statement, and after a rollback it deallocates it.
    for key in range(100, 110):
        assert one(connection, "SELECT name FROM items WHERE id = %s AND shop = 2", [key]) == f"item {key}"
    assert one(connection, "SELECT count(*) FROM items WHERE id = ANY(%s)", [[1, 100, 7]]) == 2
    with connection.transaction():
        connection.execute("DELETE FROM items")
        raise psycopg.Rollback
    assert one(connection, "SELECT count(*) FROM items") == 1001
    connection.rollback()

    failing = [(5000, "kept only with the next", 1), (5001, None, 1)]
    assert refusal(lambda: other.cursor().executemany(INSERT, failing)) == "23502"
    assert one(other, "SELECT n FROM stock") == 1001

    with other.cursor().copy("COPY events FROM STDIN") as copy:
        copy.write_row((dt.datetime(2024, 1, 1), ["x\ty"]))
    with other.cursor().copy("COPY events TO STDOUT (FORMAT binary)") as copy:
        copy.set_types(["timestamp", "text[]"])
        assert list(copy.rows()) == [(dt.datetime(2024, 1, 1), ["x\ty"])]

    changes = other.cursor().stream("SUBSCRIBE TO stock")
    assert next(changes)[1:] == (1, 1001)
    connection.execute(INSERT, (2000, "live", None))
    connection.commit()
    assert sorted([next(changes)[1:], next(changes)[1:]]) == [(-1, 1001), (1, 1002)]
    changes.close()
    assert psycopg.types.TypeInfo.fetch(other, "text").array_oid == 1009

with psycopg2.connect(URL) as connection, connection.cursor() as cursor:
    for of, value in VALUES:
        cursor.execute(f"CREATE TABLE t (v {of})")
        cursor.execute("INSERT INTO t VALUES (%s)", [value])
        cursor.execute("SELECT v FROM t")
        found = cursor.fetchone()[0]
        assert (bytes(found) if of == "BYTEA" else found) == value, (of, found)
        connection.rollback()
        cursor.execute("DROP TABLE t")

print("done")
