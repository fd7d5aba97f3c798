-- PostgreSQL's catalog, as views of the lists in facts.rs, whose names start with `tine_pg_`.
-- Each paragraph is a name and its query, and may read only those above it.

pg_namespace AS
SELECT oid, nspname, 10 AS nspowner, NULL::TEXT AS nspacl
FROM (VALUES (11, 'pg_catalog'), (2200, 'public'), (13000, 'information_schema')) AS t(oid, nspname)

pg_am AS
SELECT * FROM (VALUES (2, 'tine', 't'), (403, 'hash', 'i')) AS t(oid, amname, amtype)

pg_roles AS
SELECT 10 AS oid, 'tine' AS rolname, true AS rolsuper, true AS rolinherit, false AS rolcreaterole,
    false AS rolcreatedb, true AS rolcanlogin, -1 AS rolconnlimit, NULL::TIMESTAMPTZ AS rolvaliduntil,
    false AS rolreplication, false AS rolbypassrls

pg_user AS
SELECT rolname AS usename, oid AS usesysid, rolcreatedb AS usecreatedb, rolsuper AS usesuper FROM pg_roles

pg_tablespace AS
SELECT 1663 AS oid, 'pg_default' AS spcname, 10 AS spcowner

pg_database AS
SELECT oid, name AS datname, 10 AS datdba, 6 AS encoding, 'C' AS datcollate, 'C' AS datctype, 'c' AS datlocprovider,
    NULL::TEXT AS daticulocale, NULL::TEXT AS datlocale, NULL::TEXT AS daticurules, NULL::TEXT AS datacl,
    false AS datistemplate, true AS datallowconn, -1 AS datconnlimit, 1663 AS dattablespace
FROM tine_pg_databases

pg_settings AS
SELECT name, setting FROM tine_pg_settings

pg_type AS
SELECT oid, name AS typname, 11 AS typnamespace, 10 AS typowner, size AS typlen, 'b' AS typtype, ',' AS typdelim,
    element AS typelem, list AS typarray, CASE WHEN element = 0 THEN name || 'in' ELSE 'array_in' END AS typinput,
    0 AS typrelid, 0 AS typbasetype, -1 AS typtypmod, false AS typnotnull, 0 AS typcollation, NULL::TEXT AS typdefault
FROM tine_pg_types

pg_class AS
SELECT oid, name AS relname, 2200 AS relnamespace, kind AS relkind, 10 AS relowner, has_index AS relhasindex,
    CASE kind WHEN 'i' THEN 403 WHEN 'v' THEN 0 ELSE 2 END AS relam, 0 AS relchecks, false AS relhasrules,
    false AS relhastriggers, false AS relhassubclass, false AS relrowsecurity, false AS relforcerowsecurity,
    false AS relispartition, 0 AS reltablespace, 0 AS reltype, 0 AS reloftype, 0 AS reltoastrelid, 0 AS relpages,
    -1::REAL AS reltuples, 'p' AS relpersistence, 'd' AS relreplident, NULL::TEXT AS reloptions, NULL::TEXT AS relacl
FROM tine_pg_relations

pg_attribute AS
SELECT relation AS attrelid, number::SMALLINT AS attnum, name AS attname, type_oid AS atttypid, size AS attlen,
    modifier::INT AS atttypmod, not_null AS attnotnull, default_text IS NOT NULL AS atthasdef, false AS attisdropped,
    0 AS attcollation, '' AS attidentity, '' AS attgenerated, 'p' AS attstorage, '' AS attcompression,
    -1 AS attstattarget, NULL::TEXT AS attacl, NULL::TEXT AS attfdwoptions
FROM tine_pg_columns

pg_attrdef AS
SELECT relation AS adrelid, number AS adnum, default_text AS adbin FROM tine_pg_columns WHERE default_text IS NOT NULL

pg_index AS
SELECT oid AS indexrelid, relation AS indrelid, is_primary AS indisprimary, is_primary AS indisunique,
    key_columns AS indkey, cardinality(key_columns) AS indnatts, cardinality(key_columns) AS indnkeyatts,
    [0] AS indoption, false AS indisclustered, true AS indisvalid, true AS indimmediate, false AS indisreplident,
    false AS indnullsnotdistinct, NULL::TEXT AS indpred, NULL::TEXT AS indexprs
FROM tine_pg_indexes

pg_constraint AS
SELECT oid, name AS conname, 2200 AS connamespace, 'p' AS contype, relation AS conrelid, oid AS conindid,
    key_columns AS conkey, 0 AS confrelid, key_columns[1:0] AS confkey, ' ' AS confupdtype, ' ' AS confdeltype,
    0 AS conparentid, false AS condeferrable, false AS condeferred, true AS convalidated, false AS conperiod
FROM tine_pg_indexes WHERE is_primary

pg_description AS
SELECT 0 AS objoid, 0 AS classoid, 0 AS objsubid, '' AS description WHERE false

pg_proc AS
SELECT oid, name AS proname, 2200 AS pronamespace, 10 AS proowner, kind AS prokind, 14 AS prolang,
    definition AS prosrc, 's' AS provolatile, 's' AS proparallel, false AS prosecdef, false AS proleakproof,
    0 AS prorettype, NULL::TEXT AS proacl
FROM tine_pg_functions

pg_language AS
SELECT 14 AS oid, 'sql' AS lanname

pg_foreign_server AS
SELECT 1 AS oid, 'connector' AS srvname

pg_foreign_table AS
SELECT oid AS ftrelid, 1 AS ftserver FROM tine_pg_relations WHERE kind = 'f'

pg_tables AS
SELECT 'public' AS schemaname, name AS tablename, 'tine' AS tableowner, has_index AS hasindexes
FROM tine_pg_relations WHERE kind = 'r'

pg_views AS
SELECT 'public' AS schemaname, name AS viewname, 'tine' AS viewowner, definition FROM tine_pg_relations WHERE kind = 'v'

pg_matviews AS
SELECT 'public' AS schemaname, name AS matviewname, 'tine' AS matviewowner, true AS ispopulated, definition
FROM tine_pg_relations WHERE kind = 'm'

pg_indexes AS
SELECT 'public' AS schemaname, r.name AS tablename, i.name AS indexname, d.definition AS indexdef
FROM tine_pg_indexes i JOIN tine_pg_relations r ON r.oid = i.relation JOIN tine_pg_relations d ON d.oid = i.oid

information_schema_schemata AS
SELECT catalog AS catalog_name, nspname AS schema_name, 'tine' AS schema_owner FROM pg_namespace, tine_pg_session

information_schema_tables AS
SELECT catalog AS table_catalog, 'public' AS table_schema, name AS table_name,
    CASE kind WHEN 'r' THEN 'BASE TABLE' WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'FOREIGN' END
        AS table_type
FROM tine_pg_relations, tine_pg_session WHERE kind <> 'i'

information_schema_views AS
SELECT catalog AS table_catalog, 'public' AS table_schema, viewname AS table_name, definition AS view_definition
FROM pg_views, tine_pg_session

information_schema_columns AS
SELECT catalog AS table_catalog, 'public' AS table_schema, r.name AS table_name, c.name AS column_name,
    number::INT AS ordinal_position, default_text AS column_default,
    CASE WHEN not_null THEN 'NO' ELSE 'YES' END AS is_nullable,
    CASE WHEN element = 0 THEN sql_name ELSE 'ARRAY' END AS data_type, NULL::INT AS character_maximum_length,
    (nullif(modifier, -1) / 65536)::INT AS numeric_precision, (nullif(modifier, -1) % 65536 - 4)::INT AS numeric_scale,
    t.name AS udt_name
FROM tine_pg_columns c JOIN tine_pg_relations r ON r.oid = c.relation JOIN tine_pg_types t ON t.oid = c.type_oid,
    tine_pg_session
WHERE kind <> 'i'

information_schema_table_constraints AS
SELECT 'public' AS constraint_schema, conname AS constraint_name, 'public' AS table_schema, r.name AS table_name,
    'PRIMARY KEY' AS constraint_type
FROM pg_constraint JOIN tine_pg_relations r ON r.oid = conrelid

information_schema_key_column_usage AS
SELECT 'public' AS constraint_schema, conname AS constraint_name, 'public' AS table_schema, r.name AS table_name,
    c.name AS column_name, number::INT AS ordinal_position
FROM pg_constraint k JOIN tine_pg_relations r ON r.oid = conrelid JOIN tine_pg_columns c ON c.relation = k.oid
