package deadline_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce/internal/deadline"
)

func TestEndsLikeWithDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancelParent := context.WithTimeout(t.Context(), time.Hour)
		after := func(d time.Duration) *deadline.Context { return new(deadline.Context).Init(parent, time.Now().Add(d)) }

		unwatched, watched := after(time.Second), after(time.Second)
		before := runtime.NumGoroutine()
		child, cancel := context.WithCancel(watched)
		defer cancel()
		require.LessOrEqual(t, runtime.NumGoroutine(), before)
		<-child.Done()
		require.ErrorIs(t, context.Cause(child), context.DeadlineExceeded)
		require.ErrorIs(t, context.Cause(unwatched), context.DeadlineExceeded)

		early, late := after(time.Second), after(time.Second)
		require.NoError(t, late.Err())
		early.Cancel()
		late.Cancel()
		require.ErrorIs(t, early.Err(), context.Canceled)
		require.ErrorIs(t, late.Err(), context.Canceled)

		orphan := after(2 * time.Hour)
		want, _ := parent.Deadline()
		got, _ := orphan.Deadline()
		require.Equal(t, want, got)
		cancelParent()
		require.ErrorIs(t, orphan.Err(), context.Canceled)
	})
}
