package schemas

import _ "embed"

// Repair is the schema of a request to publish rows again.
//
//go:embed repair.avsc
var Repair string
