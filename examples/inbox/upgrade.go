package main

import (
	"context"
	"database/sql"

	"github.com/hookonce/hookonce"
)

// A new program needs nothing from this file. It is for a database in which all three receivers had one name.
const sharedName = "inbox"

// renameRecords moves each record to its receiver's own name. Without that, an event that was handled could run again.
func renameRecords(ctx context.Context, db *sql.DB) error {
	for provider, name := range receivers {
		// After the provider, a key goes on with "/", "@" or "#", and all three sort before "~".
		start := sharedName + "/" + provider
		if _, err := db.ExecContext(ctx, `
			UPDATE hookonce_records AS r SET key = $1 || substr(key, 6) WHERE key > $2 AND key < $3
			AND NOT EXISTS (SELECT 1 FROM hookonce_records WHERE key = $1 || substr(r.key, 6))`, name, start, start+"~"); err != nil {
			return err
		}
	}
	return nil
}

// byProvider handles the entries that were stored under the shared name.
func byProvider(routers hookonce.ByReceiver) hookonce.HandlerFunc {
	return func(ctx context.Context, d *hookonce.Delivery) error {
		renamed := *d
		renamed.Receiver = receivers[d.Provider]
		return routers.HandleDelivery(ctx, &renamed)
	}
}
