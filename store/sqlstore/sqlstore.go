// Package sqlstore keeps hookonce's records in PostgreSQL or SQLite, and lets a
// handler commit its own writes together with the record of the event:
//
//	store := sqlstore.SQLite(db)
//	mux.Handle("/webhooks/lumeo", rc.Handle(store.InTx(events)))
//
// It uses your connection pool and imports no driver. Calls that arrive together
// share one commit. Records expire by the database's clock, and ordinary calls
// remove expired rows in small batches.
package sqlstore

import (
	"context"
	"database/sql"
	"io/fs"
	"time"

	"github.com/hookonce/hookonce"
)

// A Store is a [hookonce.Store] on a [*sql.DB]. It is safe for concurrent use.
// Call [Store.Migrate] before anything else.
type Store struct {
	port
	records *records
}

var _ hookonce.Store = (*Store)(nil)

// Postgres returns a store in a PostgreSQL database. It keeps no session state,
// so it works behind PgBouncer in transaction mode. Open db with the driver
// github.com/jackc/pgx/v5/stdlib.
func Postgres(db *sql.DB) *Store { return newStore(newPostgres(sqlPool{sqlQuerier{db}, db})) }

// SQLite returns a store in a SQLite file, version 3.24 or later. The store's own
// calls take turns and wait for a busy database, so they need no settings. If
// your code writes to the file too, open it like this (for modernc.org/sqlite):
//
//	sql.Open("sqlite", "file:app.db?_pragma=busy_timeout(2000)&_pragma=journal_mode(WAL)&_txlock=immediate")
func SQLite(db *sql.DB) *Store { return newStore(newSQLite(db)) }

func newStore(r *records) *Store {
	s := &Store{records: r}
	s.port = r.offerAs(s)
	return s
}

// Migrate creates or upgrades the store's tables, in one transaction. Any number of
// replicas may call it at once. It refuses a schema that a later release has written.
func (s *Store) Migrate(ctx context.Context) error { return s.records.migrate(ctx) }

// Migrations returns the numbered SQL files that [Store.Migrate] applies, for your
// own migration tool. Each records its own version, so the two ways can be mixed.
func (s *Store) Migrations() fs.FS { return s.records.migrations() }

// InTx returns a handler that runs h exactly once for each event. It begins a
// transaction, writes the record of the event, runs h, and commits. h makes its
// own writes through [Store.Tx]:
//
//	hookonce.On(events, lumeo.PayoutSettled, func(ctx context.Context, e hookonce.Event[lumeo.Payout]) error {
//		_, err := store.Tx(ctx).ExecContext(ctx, `INSERT INTO ledger (payment_id) VALUES ($1)`, e.Data.PaymentID)
//		return err
//	})
//	mux.Handle("/webhooks/lumeo", rc.Handle(store.InTx(events)))
//
// A duplicate never reaches h. If h fails or panics, everything is rolled back. Events
// with the same [hookonce.Delivery.Subject] run one at a time, across all replicas.
//
// Give the result to a receiver, worker or inbox that has this store, directly or in a
// [hookonce.ByReceiver], and put any handler that wraps h inside it. Anywhere else it fails,
// and does not run h. The transaction holds a connection, and on SQLite the only write
// lock, so keep h short.
func (s *Store) InTx(h hookonce.Handler) hookonce.Handler { return s.records.inTx(h) }

// Tx returns the transaction that [Store.InTx] opened for the handler that was
// given ctx. Do not commit it or roll it back. Tx panics under any other context.
//
// If a statement fails, return its error. SQLite ends a transaction by itself when a
// write is interrupted or the disk is full. InTx then fails the event, but each later
// statement of the handler has been committed alone.
func (s *Store) Tx(ctx context.Context) *sql.Tx { return s.records.txIn(ctx).(*sql.Tx) }

// Claim implements [hookonce.Store].
func (s *Store) Claim(ctx context.Context, key, owner string, ttl time.Duration) (hookonce.ClaimState, error) {
	return s.records.claimKey(ctx, key, owner, ttl)
}

// ClaimSigned is the optional method of a [hookonce.Store] that claims a signature and its event in one write.
func (s *Store) ClaimSigned(ctx context.Context, event, signature hookonce.Record) (hookonce.ClaimState, error) {
	return s.records.claim(ctx, event, signature)
}

// Complete implements [hookonce.Store].
func (s *Store) Complete(ctx context.Context, key string, keep time.Duration) error {
	return s.records.complete(ctx, key, keep)
}

// Release implements [hookonce.Store].
func (s *Store) Release(ctx context.Context, key, owner string) error {
	return s.records.release(ctx, key, owner)
}
