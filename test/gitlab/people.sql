-- Assignees, reviewers and permissions, and the two small tables. Users are numbered up to 5000.
INSERT INTO issue_assignees
SELECT id, 1 + floor(5000 * random() ^ 2) FROM (SELECT id, generate_series(1, id % 7 - 4) FROM issues ORDER BY id) target
ON CONFLICT DO NOTHING;

INSERT INTO merge_request_reviewers (merge_request_id, user_id)
SELECT id, 1 + floor(5000 * random() ^ 2) FROM merge_requests WHERE id % 3 = 0 ORDER BY id;

INSERT INTO epics (group_id, title, confidential) SELECT id, 'Epic of ' || name, id % 4 = 0 FROM namespaces WHERE type = 'Group' ORDER BY id;

INSERT INTO vulnerabilities (project_id, state, severity, cvss)
SELECT id, 1 + id % 4, 1 + id % 7, jsonb_build_object('score', id % 10) FROM projects ORDER BY id;

INSERT INTO project_features (project_id, issues_access_level, merge_requests_access_level, security_and_compliance_access_level)
SELECT id, (ARRAY[0, 10, 10, 30, NULL, 20, 20, 20, 20, 20])[1 + floor(10 * random())],
       (ARRAY[0, 10, 30, NULL, 20, 20, 20])[1 + id % 7], (ARRAY[0, 10, 10, 20, NULL, 10])[1 + id % 6]
FROM projects WHERE id % 10 <> 0 ORDER BY id;

-- Users 1 to 5 are members of a third of the projects, each with one role. Every project has two other members.
INSERT INTO project_authorizations
SELECT u, id, (ARRAY[5, 10, 15, 30, 50])[u] FROM projects, generate_series(1, 5) u WHERE random() < 0.33
UNION
SELECT 6 + floor(4995 * random() ^ 2), id, 10 * (1 + floor(5 * random())) FROM projects, generate_series(1, 2);

INSERT INTO banned_users SELECT generate_series(9, 5000, 100);
