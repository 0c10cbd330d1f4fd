package main

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/hookonce/hookonce/internal/integration/servers"
	"github.com/hookonce/hookonce/store/sqlstore"
)

// countingConn counts writes. pgx makes one for each round trip.
type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// trips counts what costs most on a database across a network.
func (b *bench) trips() {
	b.table("Round trips and commits for one event, on PostgreSQL", "Way", "Provider", "Round trips, 1 caller", "Commits", "Round trips, 64 callers", "Commits")
	server := must(servers.Postgres())
	defer server.Close()
	var writes atomic.Int64
	config := must(pgx.ParseConfig(servers.PostgresURL(server.Addr, "postgres")))
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		return countingConn{conn, &writes}, err
	}
	pool := stdlib.OpenDB(*config)
	defer pool.Close()
	pool.SetMaxOpenConns(32)
	pool.SetMaxIdleConns(32)
	store := sqlstore.Postgres(pool)
	check(store.Migrate(context.Background()))
	db := withTables("postgres", &servers.Connection{Store: store, Records: store, SQL: store, DB: pool})

	for _, p := range providers[:2] {
		for _, way := range []struct {
			name    string
			handler http.Handler
		}{
			{"`InTx`", p.mount(db, db.effects())},
			{"One hand-written transaction", p.byHand(db.oneTransaction)},
			{"Claim and complete", p.mount(db, router(nil))},
			{"A hand-written claim and complete", p.byHand(db.claimAndComplete())},
		} {
			cells := []string{way.name, p.name}
			for _, callers := range []int{1, 64} {
				prepare := p.posting(way.handler, callers)
				prepare()() // opens connections and prepares statements
				pass, commits, sent := prepare(), nextCommit(pool), writes.Load()
				pass()
				each := func(n int64) string { return fmt.Sprintf("%.2f", float64(n)/float64(requestsPerPass(callers))) }
				cells = append(cells, each(writes.Load()-sent), each(nextCommit(pool)-commits))
			}
			b.row(cells...)
		}
	}
}

// nextCommit returns the next transaction id. Only a transaction that writes takes one, and each must be flushed.
func nextCommit(db *sql.DB) (id int64) {
	check(db.QueryRow(`SELECT txid_snapshot_xmax(txid_current_snapshot())`).Scan(&id))
	return id
}
