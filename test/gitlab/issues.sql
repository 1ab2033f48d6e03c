-- Adds $1 issues. Cubing the draw gives the first projects most of them.
WITH draw AS MATERIALIZED (
    SELECT nextval('issues_id_seq') AS id,
           1 + floor((SELECT max(id) FROM projects) * random() ^ 3)::bigint AS project,
           1 + floor(5000 * random() ^ 2)::bigint AS author,
           timestamp '2020-01-01' + random() * interval '2000 days' AS created,
           random() * interval '90 days' AS age,
           random() < 0.7 AS closed,
           random() < 0.02 AS of_group,
           md5(random()::text) AS words,
           floor(random() * 1000)::integer AS n
    FROM generate_series(1, $1::bigint)
)
INSERT INTO issues (
    id, author_id, project_id, namespace_id, milestone_id, sprint_id, updated_by_id, last_edited_by_id,
    closed_by_id, moved_to_id, duplicated_to_id, promoted_to_epic_id, work_item_type_id,
    iid, weight, time_estimate, relative_position, blocking_issues_count, upvotes_count,
    state_id, health_status, confidential,
    created_at, updated_at, last_edited_at, closed_at, due_date, start_date,
    title, service_desk_reply_to, description, description_html
)
SELECT d.id, author,
       CASE WHEN NOT of_group THEN p.id END,
       CASE WHEN of_group THEN p.namespace_id ELSE p.project_namespace_id END,
       CASE WHEN n % 2 = 0 THEN 1 + n % 200 END,
       CASE WHEN n % 5 = 0 THEN 1 + n % 70 END,
       author + n % 3,
       CASE WHEN n % 3 = 0 THEN author END,
       CASE WHEN closed THEN author + n % 7 END,
       CASE WHEN closed AND n % 100 = 1 THEN d.id + 1 END,
       CASE WHEN closed AND n % 100 = 2 THEN d.id + 1 END,
       CASE WHEN closed AND n = 3 THEN author END,
       1 + n % 4,
       d.id, nullif(n % 9, 0), n % 8 * 1800, n * 513, n / 980, n / 300,
       CASE WHEN closed THEN 2 ELSE 1 END, nullif(n % 4, 0), n % 20 = 7,
       created, created + age,
       CASE WHEN n % 3 = 0 THEN created + age / 2 END,
       CASE WHEN closed THEN (created + age) AT TIME ZONE 'UTC' END,
       CASE WHEN n % 4 = 1 THEN created::date + 30 END,
       CASE WHEN n % 8 = 1 THEN created::date END,
       'Issue ' || d.id || ': ' || words,
       CASE WHEN n % 50 = 9 THEN 'customer' || author || '@example.com' END,
       body, '<p>' || body || '</p>'
FROM draw d,
     LATERAL (SELECT * FROM projects WHERE id >= d.project ORDER BY id LIMIT 1) p,
     LATERAL (SELECT CASE
         WHEN n % 10 = 0 THEN NULL
         -- One in a thousand is long and hard to compress, so that PostgreSQL stores it out of line.
         WHEN n = 1 THEN (SELECT string_agg(md5(words || line), ' ') FROM generate_series(1, 200) line)
         ELSE 'Steps to reproduce: ' || repeat(words || ' ', 1 + n % 4)
     END AS body) b
