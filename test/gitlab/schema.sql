CREATE TABLE namespaces (
    id               bigserial PRIMARY KEY,
    organization_id  bigint,
    parent_id        bigint,
    type             text NOT NULL,
    name             text NOT NULL,
    visibility_level integer NOT NULL DEFAULT 20,
    traversal_ids    bigint[] NOT NULL DEFAULT '{}', -- root first, itself last
    runners_token    text
);

CREATE TABLE projects (
    id                   bigserial PRIMARY KEY,
    namespace_id         bigint NOT NULL, -- the group above the project
    project_namespace_id bigint NOT NULL, -- the project's own namespace
    name                 text NOT NULL,
    visibility_level     integer NOT NULL DEFAULT 20,
    archived             boolean NOT NULL DEFAULT false
);

-- Config leaves out service_desk_reply_to, so 31 of these columns are replicated.
CREATE TABLE issues (
    id                    bigserial PRIMARY KEY,
    author_id             bigint,
    project_id            bigint, -- NULL for a group's own items
    namespace_id          bigint,
    milestone_id          bigint,
    sprint_id             bigint,
    updated_by_id         bigint,
    last_edited_by_id     bigint,
    closed_by_id          bigint,
    moved_to_id           bigint,
    duplicated_to_id      bigint,
    promoted_to_epic_id   bigint,
    work_item_type_id     bigint,
    iid                   integer,
    weight                integer,
    time_estimate         integer,
    relative_position     integer,
    blocking_issues_count integer NOT NULL DEFAULT 0,
    upvotes_count         integer NOT NULL DEFAULT 0,
    state_id              smallint NOT NULL DEFAULT 1, -- 1 open, 2 closed
    health_status         smallint,
    confidential          boolean NOT NULL DEFAULT false,
    created_at            timestamp,
    updated_at            timestamp,
    last_edited_at        timestamp,
    closed_at             timestamptz,
    due_date              date,
    start_date            date,
    title                 text,
    service_desk_reply_to text,
    description           text,
    description_html      text
);

CREATE TABLE label_links (
    id          bigserial PRIMARY KEY,
    label_id    bigint,
    target_id   bigint,
    target_type text
);

CREATE TABLE merge_requests (
    id                bigserial PRIMARY KEY,
    target_project_id bigint NOT NULL,
    author_id         bigint,
    state_id          smallint NOT NULL DEFAULT 1, -- 1 open, 2 closed, 3 merged, 4 locked
    title             text,
    created_at        timestamp,
    updated_at        timestamp
);

CREATE TABLE merge_request_reviewers (id bigserial PRIMARY KEY, merge_request_id bigint NOT NULL, user_id bigint NOT NULL);
CREATE TABLE issue_assignees (issue_id bigint, user_id bigint, PRIMARY KEY (issue_id, user_id));
CREATE TABLE epics (id bigserial PRIMARY KEY, group_id bigint NOT NULL, parent_id bigint, title text, confidential boolean NOT NULL DEFAULT false);
CREATE TABLE vulnerabilities (id bigserial PRIMARY KEY, project_id bigint NOT NULL, state smallint NOT NULL, severity smallint NOT NULL, cvss jsonb);

CREATE TABLE project_features (
    id                                   bigserial PRIMARY KEY,
    project_id                           bigint NOT NULL UNIQUE,
    issues_access_level                  integer,
    merge_requests_access_level          integer,
    security_and_compliance_access_level integer
);

CREATE TABLE project_authorizations (user_id bigint, project_id bigint, access_level integer, PRIMARY KEY (user_id, project_id, access_level));
CREATE TABLE banned_users (user_id bigint PRIMARY KEY);
