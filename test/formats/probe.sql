-- The functions of probe.c.  A row type stands for a table, and each call site compiles one plan.
CREATE TYPE probe_schema AS (type int, definition bytea, names text[], "values" text[]);
CREATE TYPE probe_field AS (name text, unit int, unused bool);

CREATE FUNCTION probe_decode(anyelement, probe_field[], probe_schema, latest probe_schema,
                             body bytea, key bytea, times int = 1)
  RETURNS anyelement LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION probe_encode(anyelement, probe_field[], probe_schema, key bool)
  RETURNS bytea LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION probe_generate(anyelement, probe_field[], probe_schema)
  RETURNS bytea LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION probe_jsonb(probe_schema, body bytea, key bytea)
  RETURNS jsonb LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION probe_convert(probe_schema, bytea) RETURNS bytea LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION probe_columns(probe_schema) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION probe_member(source bytea, name bytea, is_jwt bool)
    RETURNS bytea LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION probe_survey(anyelement, probe_field[], probe_schema, latest probe_schema,
                             body bytea, key bytea, afresh bool)
  RETURNS text LANGUAGE c AS 'MODULE_PATHNAME';
