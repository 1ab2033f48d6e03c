// Package e2e tests the treeline binary against real PostgreSQL, Kafka and ClickHouse.
//
// Most tests are rows in a table of scenarios: SQL before, steps during, and a
// comparison of every value with the source. Each has its own databases, and a role that is no superuser.
package e2e
