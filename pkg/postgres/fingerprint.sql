-- A hash of the versions of all catalog rows that catalog.sql depends on. Row estimates change in place, and are not covered.
-- $1: the tables; $2: those, their partitions and the publication's members; $3: their types;
-- $4, $5: the configured schemas and names that no table has; $6: the publication.
-- The arrays pass through subqueries, so that the planner takes the indexes without weighing every element.
SELECT ARRAY[
    hash_array_extended(ARRAY(SELECT xmin FROM pg_class WHERE oid = ANY ((SELECT $2::oid[])::oid[])), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_index WHERE indrelid = ANY ((SELECT $2::oid[])::oid[])), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_inherits WHERE inhparent = ANY ((SELECT $2::oid[])::oid[])), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_attribute WHERE attrelid = ANY ((SELECT $1::oid[])::oid[]) AND attnum > 0), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_constraint WHERE conrelid = ANY ((SELECT $1::oid[])::oid[]) AND contype = 'p'), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_attrdef WHERE adrelid = ANY ((SELECT $1::oid[])::oid[])), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_type WHERE oid = ANY ((SELECT $3::oid[])::oid[])), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_enum WHERE enumtypid = ANY ((SELECT $3::oid[])::oid[])), 0),
    hash_array_extended(ARRAY(
        SELECT xmin FROM pg_attribute
        WHERE attrelid = ANY (ARRAY(SELECT typrelid FROM pg_type WHERE oid = ANY ((SELECT $3::oid[])::oid[]))) AND attnum > 0), 0),
    hash_array_extended(ARRAY(
        SELECT c.xmin FROM unnest($4::name[], $5::name[]) AS w (nspname, relname)
        JOIN pg_namespace n ON n.nspname = w.nspname
        JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = w.relname), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_namespace WHERE NOT starts_with(nspname, 'pg_')), 0),
    hash_array_extended(ARRAY(
        SELECT xmin FROM pg_publication WHERE pubname = $6
        UNION ALL SELECT xmin FROM pg_publication_rel WHERE prpubid = (SELECT oid FROM pg_publication WHERE pubname = $6)
        UNION ALL SELECT xmin FROM pg_publication_namespace WHERE pnpubid = (SELECT oid FROM pg_publication WHERE pubname = $6)), 0),
    hash_array_extended(ARRAY(SELECT xmin FROM pg_auth_members UNION ALL SELECT xmin FROM pg_database WHERE datname = current_database()), 0),
    hash_array_extended(ARRAY(SELECT (oid, rolname, rolsuper, rolinherit, rolbypassrls)::text FROM pg_roles), 0)
]::text
