apiVersion: v2
name: treeline
description: Keeps ClickHouse equal to PostgreSQL, and files each row under its place in a tree of groups.
type: application
version: 0.1.0
