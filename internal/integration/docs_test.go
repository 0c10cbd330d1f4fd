package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/hooktest"
)

const module = "github.com/hookonce/hookonce"

// snippetImports are the packages that a snippet in docs/ may use without saying so.
var snippetImports = map[string]string{
	"context": "context", "expvar": "expvar", "fmt": "fmt", "log": "log", "testing": "testing",
	"sql": "database/sql", "json": "encoding/json", "http": "net/http", "httptest": "net/http/httptest",
	"hookonce": module, "hooktest": module + "/hooktest",
	"luma": module + "/event/luma", "lumeo": module + "/event/lumeo", "lumeus": module + "/event/lumeus",
	"sqlstore": module + "/store/sqlstore", "redisstore": module + "/store/redisstore", "storetest": module + "/store/storetest",
	"chi": "github.com/go-chi/chi/v5", "gin": "github.com/gin-gonic/gin", "echo": "github.com/labstack/echo/v5",
	"pgx": "github.com/jackc/pgx/v5", "pgxpool": "github.com/jackc/pgx/v5/pgxpool", "redis": "github.com/redis/go-redis/v9",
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
		for _, link := range matches(t, page, `\]\(([\w./#-]+)\)`) {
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

// The new module gets hookonce from a git repository in a temporary folder, and all
// else from the module cache where it can.
func TestTheReadmesProgramWorksInANewModule(t *testing.T) {
	repository, app := t.TempDir(), t.TempDir()
	goEnv := func(name string) string { return strings.TrimSpace(command(t, ".", nil, "go", "env", name)) }
	env := []string{
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
		"GOPROXY=file://" + goEnv("GOMODCACHE") + "/cache/download," + goEnv("GOPROXY"),
		"GOPRIVATE=" + module, "GOSUMDB=off", "GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -buildvcs=false -trimpath",
	}
	git := []string{"git", "--git-dir", repository, "--work-tree", ".", "-c", "user.name=test", "-c", "user.email=test@example.com"}
	command(t, repository, env, "git", "init", "--bare")
	command(t, "../..", env, slices.Concat(git, []string{"add", "."})...)
	command(t, "../..", env, slices.Concat(git, []string{"commit", "-m", "The working tree"})...)

	programs := snippets(t, "../../README.md")
	require.Len(t, programs, 1)
	require.NoError(t, os.WriteFile(filepath.Join(app, "main.go"), []byte(programs[0]), 0o600))
	command(t, app, env, "go", "mod", "init", "example.com/app")
	command(t, app, env, "go", "get", module, "modernc.org/sqlite@"+sqliteVersion(t))
	command(t, app, env, "go", "build", "-o", "app")

	s := startService(t, filepath.Join(app, "app"), "LUMA_WEBHOOK_SECRET="+hooktest.Secret)
	s.requireAcknowledges(t, "luma", guest())
	s.requireAcknowledges(t, "luma", guest())
	kill(s.Cmd)
	assert.Equal(t, 1, strings.Count(s.output.String(), "welcome, Inês Okafor"))

	linked := strings.Fields(command(t, app, env, "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}", module+"/..."))
	slices.Sort(linked)
	assert.Equal(t, []string{"github.com/go-json-experiment/json", module}, slices.Compact(linked))
}

// sqliteVersion is the one in the module cache.
func sqliteVersion(t *testing.T) string {
	return strings.TrimSpace(command(t, ".", nil, "go", "list", "-m", "-f", "{{.Version}}", "modernc.org/sqlite"))
}
