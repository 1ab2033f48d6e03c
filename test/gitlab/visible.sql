-- Whether user $1 may see issue i, where $2 says that they are an admin and $3 that they are external.
-- It follows GitLab's four conditions one by one, and shares nothing with the preset's rule.
CASE WHEN i.project_id IS NULL THEN $2::bool ELSE
    ($2 OR i.project_id IN (SELECT project_id FROM project_authorizations WHERE user_id = $1::bigint AND access_level >= 10)
        OR i.project_id IN (SELECT id FROM projects WHERE visibility_level = 20 OR visibility_level = 10 AND $1 <> 0 AND NOT $3::bool))
    AND i.project_id NOT IN (SELECT project_id FROM project_features WHERE issues_access_level = 0)
    AND ($2 OR i.project_id NOT IN (SELECT project_id FROM project_features WHERE issues_access_level = 10)
        OR i.project_id IN (SELECT project_id FROM project_authorizations WHERE user_id = $1 AND access_level >= 10))
    AND (i.confidential IS NOT TRUE OR $2 OR i.author_id = $1
        OR i.id IN (SELECT issue_id FROM issue_assignees WHERE user_id = $1)
        OR i.project_id IN (SELECT project_id FROM project_authorizations WHERE user_id = $1 AND access_level >= 15))
    AND ($2 OR i.author_id IS NULL OR i.author_id NOT IN (SELECT user_id FROM banned_users))
END
