// Package integration tests hookonce against real servers, drivers, frameworks and
// other signers. It is a module of its own, so that none of them reaches users' builds.
package integration
