package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestRun(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	for line, times := range map[string]int{"204  handled": 6, "204  duplicate": 3, "401  rejected": 3, "500  failed": 3} {
		require.Equal(t, times, strings.Count(out.String(), line), line)
	}
}
