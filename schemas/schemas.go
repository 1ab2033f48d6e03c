// Package schemas holds the Avro schemas of the control records, and the GitLab preset.
package schemas

import _ "embed"

// The control records' schemas. A stored record starts with its schema's fingerprint, which is its format's version.
var (
	//go:embed position.avsc
	Position string
	//go:embed table.avsc
	Table string
	//go:embed request.avsc
	Request string
	//go:embed report.avsc
	Report string
)

// GitLab is the tables and hierarchy of a configuration for GitLab's database.
//
//go:embed gitlab.yml
var GitLab string
