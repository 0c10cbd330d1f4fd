package inbox

import "sync"

// A bell tells this process's workers about new work at once. Other processes find it when they next poll.
type bell struct {
	rung chan struct{}

	mu        sync.Mutex
	receivers map[string]bool // that have a new entry
	all       bool            // any receiver may have
}

func newBell() *bell { return &bell{rung: make(chan struct{}, 1), receivers: map[string]bool{}} }

func (b *bell) ring(receiver string) { b.note(func() { b.receivers[receiver] = true }) }
func (b *bell) ringAll()             { b.note(func() { b.all = true }) }

func (b *bell) note(news func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	news()
	select {
	case b.rung <- struct{}{}:
	default:
	}
}

// answer calls ready for each receiver that has rung, and reports whether any other may have work too.
func (b *bell) answer(ready func(receiver string)) (all bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for receiver := range b.receivers {
		ready(receiver)
	}
	clear(b.receivers)
	all, b.all = b.all, false
	return all
}
