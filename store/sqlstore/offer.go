package sqlstore

import (
	"context"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/internal/seam"
)

// port is what a store offers to the receiver and the inbox.
type port = seam.Port[*seam.Store]

func (r *records) offerAs(owner hookonce.Store) port {
	r.owner = owner
	adapt := func(run func(context.Context, func(transaction) error) error) func(context.Context, func(seam.Tx) error) error {
		return func(ctx context.Context, f func(seam.Tx) error) error {
			return run(ctx, func(tx transaction) error { return f(seam.Tx{Querier: tx, Native: tx.native()}) })
		}
	}
	return seam.Offer(&seam.Store{
		NewIntake: r.newIntake, SQLite: r.oneWriter, Pool: r.pool.native(),
		Migrate: r.migrate, Transact: adapt(r.transactAlone), Exclusively: adapt(r.exclusively),
	})
}

func (r *records) newIntake(insert func(context.Context, seam.Querier, []string) error) seam.Intake {
	intake := &kind{write: func(ctx context.Context, calls []*call) error {
		return r.transact(ctx, func(tx transaction) error {
			if err := r.take(ctx, tx, calls); err != nil {
				return err
			}
			var jobs []string
			for _, c := range calls {
				if c.verdict == hookonce.Acquired {
					jobs = append(jobs, c.job)
				}
			}
			if len(jobs) == 0 {
				return nil
			}
			return insert(ctx, tx, jobs)
		})
	}}
	return func(ctx context.Context, event, signature hookonce.Record, job string) (hookonce.ClaimState, error) {
		return r.decide("store in the inbox", &call{ctx: ctx, kind: intake, event: event, signature: signature, job: job})
	}
}
