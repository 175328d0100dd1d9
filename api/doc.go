// Package api is the Go client of peerd, and the types of its HTTP API.
//
// A [Client] talks to one peer, or to the first that answers among several.
// It is safe for concurrent use, and fastest when shared: publishes that are
// made at the same time travel together and share an fsync.
//
// Refusals are [*Problem] values. Test them with [errors.Is] against a [Code]:
//
//	if errors.Is(err, api.CodeStorageFull) { ... }
package api
