// Package schemas holds the Avro schemas of the control records, and the GitLab preset.
package schemas

import "embed"

// Control has the schema that each kind of control record is written with, as KIND.avsc, and those
// that earlier releases wrote, as released/KIND.VERSION.avsc. A record starts with its schema's fingerprint.
//
//go:embed *.avsc released/*.avsc
var Control embed.FS

// GitLab is the tables and hierarchy of a configuration for GitLab's database.
//
//go:embed gitlab.yml
var GitLab string
