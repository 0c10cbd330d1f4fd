package servers

import (
	"database/sql"
	"io"
	"path/filepath"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver
	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite" // the "sqlite" driver

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/store/redisstore"
	"github.com/hookonce/hookonce/store/sqlstore"
)

// SQLiteSettings is the end of the connection string that the docs give.
const SQLiteSettings = "?_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_txlock=immediate"

// PostgresURL returns the URL of a database on a server at addr.
func PostgresURL(addr, database string) string {
	return "postgres://test@" + addr + "/" + database + "?sslmode=disable"
}

// NewDatabase makes an empty "postgres", "sqlite" or "redis", and returns its source
// for [Open]. SQLite has no server, and its file goes in dir.
func NewDatabase(kind, dir string) (source string, s *Server, err error) {
	switch kind {
	case "postgres":
		if s, err = Postgres(); err != nil {
			return "", nil, err
		}
		return PostgresURL(s.Addr, "postgres"), s, nil
	case "redis":
		if s, err = Redis(); err != nil {
			return "", nil, err
		}
		return s.Addr, s, nil
	}
	return "file:" + filepath.Join(dir, "test.db") + SQLiteSettings, nil, nil
}

// A Connection is a store and the client under it.
type Connection struct {
	io.Closer
	Store hookonce.Store
	SQL   *sqlstore.Store // nil for Redis
	DB    *sql.DB         // nil for Redis
	Redis *redis.Client   // nil for SQL
}

// Open connects as the docs say, to the "postgres", "sqlite" or "redis" at source.
func Open(kind, source string) (*Connection, error) {
	if kind == "redis" {
		client := redis.NewClient(&redis.Options{Addr: source, ContextTimeoutEnabled: true, PoolSize: 64})
		return &Connection{Closer: client, Store: redisstore.New(client.Eval), Redis: client}, nil
	}
	driver, newStore := "sqlite", sqlstore.SQLite
	if kind == "postgres" {
		driver, newStore = "pgx", sqlstore.Postgres
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, err
	}
	if kind == "postgres" {
		db.SetMaxOpenConns(32)
		db.SetMaxIdleConns(32)
	}
	store := newStore(db)
	return &Connection{Closer: db, Store: store, SQL: store, DB: db}, nil
}
