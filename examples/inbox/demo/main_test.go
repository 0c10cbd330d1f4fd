package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	run(t.TempDir(), &out)
	assert.Regexp(t, `handled +guest.registered, about gst-.*\n +handled +ticket.registered, .*\n +handled +guest.refunded, `, out.String())
	assert.Regexp(t, `(?s)failed, attempts: 3, rows in the ledger: 0.*a bug in the handler.*handled, attempts: 1, rows in the ledger: 1.*204, duplicate`, out.String())
}

func TestCatchUp(t *testing.T) {
	var out strings.Builder
	catchUp(&out)
	assert.Regexp(t, `(?s)credited: \[1 4\].*filled 4, credited: \[1 4 2 3 5 6\].*filled 0, credited: \[1 4 2 3 5 6\].*duplicate`, out.String())
}
