tables:
  # These two hold tokens, so only the listed columns leave PostgreSQL, whatever a migration adds.
  - name: namespaces
    columns: [id, parent_id, organization_id, type, traversal_ids]
  - name: projects
    columns: [id, namespace_id, project_namespace_id, visibility_level, archived]
  - name: issues
    exclude: [service_desk_reply_to]
  - name: label_links
  - name: merge_requests
hierarchy:
  table: namespaces
  traversal_ids: traversal_ids
  prefix: organization_id
  views:
    - name: hierarchy_issues
      table: issues
      namespace: namespace_id
      exclude: [description, description_html]
      arrays:
        label_ids: {table: label_links, parent: target_id, value: label_id, where: {target_type: Issue}}
    - name: hierarchy_merge_requests
      table: merge_requests
      namespace: target_project_id
      via: {table: projects, namespace: project_namespace_id}
      arrays:
        label_ids: {table: label_links, parent: target_id, value: label_id, where: {target_type: MergeRequest}}
