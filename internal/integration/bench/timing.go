package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

type bench struct {
	out         io.Writer
	rounds      int
	roundTime   time.Duration
	maxRequests int // in one pass
}

// A side is one contestant. It prepares a pass, which is then timed.
type side func() (pass func())

// each is a side that needs no preparation.
func each[T any](inputs []T, op func(T)) side {
	return func() func() {
		return func() {
			for _, input := range inputs {
				op(input)
			}
		}
	}
}

// share runs op n times, spread over the given number of goroutines.
func share(n, callers int, op func(caller, i int)) {
	var next atomic.Int64
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				op(caller, i-1)
			}
		})
	}
	wg.Wait()
}

// nanos is the time of one operation.
type nanos float64

// medians times the sides in turn, round after round. A pass has ops operations.
// Each side is compared with the first within a round, since a shared machine
// changes speed from one second to the next.
func (b *bench) medians(ops int, sides ...side) []nanos {
	times := make([][]nanos, len(sides))
	for _, prepare := range sides {
		prepare()() // warms caches and pools
	}
	for round := range b.rounds {
		for turn := range sides {
			i := (round + turn) % len(sides)
			times[i] = append(times[i], b.round(sides[i])/nanos(ops))
		}
	}
	medians := make([]nanos, len(sides))
	for i := range times {
		ratios := make([]nanos, b.rounds)
		for round := range ratios {
			ratios[round] = times[i][round] / times[0][round]
		}
		medians[i] = median(times[0]) * median(ratios)
	}
	return medians
}

func median(values []nanos) nanos { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (b *bench) round(prepare side) nanos {
	runtime.GC() // no side pays for another's garbage
	var spent time.Duration
	passes := 0
	for ; spent <= b.roundTime; passes++ {
		pass := prepare()
		start := time.Now()
		pass()
		spent += time.Since(start)
	}
	return nanos(spent) / nanos(passes)
}

func (n nanos) String() string {
	switch {
	case n < 999.5:
		return fmt.Sprintf("%.0f ns", float64(n))
	case n < 999.5e3:
		return fmt.Sprintf("%.3g µs", float64(n)/1e3)
	}
	return fmt.Sprintf("%.3g ms", float64(n)/1e6)
}

func ratio(a, b nanos) string { return fmt.Sprintf("%.2f×", float64(a/b)) }

func (b *bench) table(title string, columns ...string) {
	_, _ = fmt.Fprintf(b.out, "\n## %s\n\n", title)
	b.row(columns...)
	b.row(slices.Repeat([]string{"---"}, len(columns))...)
}

func (b *bench) row(cells ...string) {
	_, _ = fmt.Fprintf(b.out, "| %s |\n", strings.Join(cells, " | "))
}
