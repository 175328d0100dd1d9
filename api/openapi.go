package api

import _ "embed" // For OpenAPI.

// OpenAPI is the description of the HTTP API, in YAML.
//
//go:embed openapi.yaml
var OpenAPI string
