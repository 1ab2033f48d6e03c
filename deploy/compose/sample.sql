-- Treeline's role is no superuser. It owns the tables here, so it can publish them by itself.
CREATE ROLE treeline LOGIN REPLICATION PASSWORD 'treeline';
ALTER DATABASE sample OWNER TO treeline;
SET ROLE treeline;

CREATE TABLE namespaces (
    id        bigint PRIMARY KEY,
    parent_id bigint REFERENCES namespaces,
    name      text NOT NULL
);

CREATE TABLE issues (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    namespace_id   bigint NOT NULL REFERENCES namespaces,
    title          text NOT NULL,
    state_id       smallint NOT NULL DEFAULT 1,
    reporter_email text,
    created_at     timestamptz NOT NULL DEFAULT now()
);

INSERT INTO namespaces VALUES
    (1, NULL, 'engineering'), (2, NULL, 'operations'), (3, 1, 'backend'), (4, 3, 'storage'), (5, 2, 'support');

INSERT INTO issues (namespace_id, title, state_id, reporter_email, created_at)
SELECT 1 + n % 5, 'Issue ' || n, 1 + n % 2, 'reporter' || n || '@example.com', now() - n * interval '1 hour'
FROM generate_series(1, 1000) AS n;
