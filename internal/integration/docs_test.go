package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	_ "github.com/prometheus/client_golang/prometheus" // keeps what the snippets import in go.mod
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "go.opentelemetry.io/otel/metric"
	_ "go.opentelemetry.io/otel/trace"
)

const module = "github.com/hookonce/hookonce"

// snippetImports are the packages that a snippet in docs/ may use without saying so.
var snippetImports = map[string]string{
	"context": "context", "time": "time", "errors": "errors", "cmp": "cmp", "fmt": "fmt", "log": "log", "testing": "testing",
	"sql": "database/sql", "json": "encoding/json", "http": "net/http", "httptest": "net/http/httptest",
	"hookonce": module, "inbox": module + "/inbox", "hooktest": module + "/hooktest",
	"luma": module + "/event/luma", "lumeo": module + "/event/lumeo", "lumeus": module + "/event/lumeus",
	"sqlstore": module + "/store/sqlstore", "redisstore": module + "/store/redisstore", "storetest": module + "/store/storetest",
	"schemes": module + "/schemes", "stripe": "github.com/stripe/stripe-go/v85",
	"chi": "github.com/go-chi/chi/v5", "gin": "github.com/gin-gonic/gin", "echo": "github.com/labstack/echo/v5",
	"pgx": "github.com/jackc/pgx/v5", "pgxpool": "github.com/jackc/pgx/v5/pgxpool", "redis": "github.com/redis/go-redis/v9",
	"prometheus": "github.com/prometheus/client_golang/prometheus", "attribute": "go.opentelemetry.io/otel/attribute",
	"metric": "go.opentelemetry.io/otel/metric", "trace": "go.opentelemetry.io/otel/trace",
	"river": "github.com/riverqueue/river", "sha256": "crypto/sha256",
	"catchup": module + "/catchup", "github": "github.com/google/go-github/v93/github",
}

func matches(t *testing.T, page, pattern string) (found []string) {
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		found = append(found, match[1])
	}
	return found
}

func snippets(t *testing.T, page string) []string { return matches(t, page, "(?s)```go\n(.*?)```") }

func docPages(t *testing.T) []string {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	return pages
}

func TestSnippetsInTheDocsCompileAndTheirTestsPass(t *testing.T) {
	dir := t.TempDir()
	var files []string
	for _, page := range docPages(t) {
		for i, snippet := range snippets(t, page) {
			if isProgram(snippet) { // TestInAnOutsideModule runs it
				continue
			}
			source := "package docs\n"
			code := regexp.MustCompile(`//.*|".*?"`).ReplaceAllString(snippet, "")
			for name, path := range snippetImports {
				if regexp.MustCompile(`\b` + name + `\.[A-Z]`).MatchString(code) {
					source += fmt.Sprintf("import %q\n", path)
				}
			}
			file := filepath.Join(dir, fmt.Sprintf("%s-%d_test.go", filepath.Base(page), i+1))
			require.NoError(t, os.WriteFile(file, []byte(source+snippet), 0o600))
			files = append(files, file)
		}
	}
	assert.Contains(t, command(t, ".", nil, append([]string{"go", "test", "-v"}, files...)...), "--- PASS")
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	for _, page := range append(docPages(t), "../../README.md") {
		for _, link := range matches(t, page, "(?s)```.*?```|"+`\]\(([\w./#-]+)\)`) { // a generic call in a code block is no link
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			_, err := os.Stat(target)
			require.NoError(t, err, page)
			if anchor != "" {
				assert.True(t, slices.ContainsFunc(matches(t, target, `(?m)^#+ (.*)`), func(heading string) bool {
					return strings.NewReplacer(" ", "-", "'", "", "?", "", ",", "").Replace(strings.ToLower(heading)) == anchor
				}), "%s: %s", page, link)
			}
		}
	}
}
