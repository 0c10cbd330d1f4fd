package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	run(t.TempDir(), &out)
	require.Regexp(t, `(?s)204, stored.*failed, attempts: 3, rows in the ledger: 0.*handled, attempts: 1, rows in the ledger: 1.*204, duplicate`, out.String())
}
