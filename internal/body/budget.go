package body

import (
	"errors"
	"math"
	"slices"
	"sync"
)

// ErrOverBudget says that a body lost its memory to others, or got none.
var ErrOverBudget = errors.New("too many large bodies are waiting to be verified")

// A Budget bounds the memory of large bodies that are not verified yet. When it is
// used up, the body that has been arriving for longest is cut off, so senders that
// stall cannot keep a real one out.
type Budget struct {
	maxBody int64

	mu       sync.Mutex
	free     int64
	arriving []*share // the oldest first
}

type share struct {
	size int64 // what the budget has given it, guarded by the budget's mutex

	mu   sync.Mutex // taken after the budget's, never before
	body []byte
	cut  bool
}

// NewBudget has room for twelve bodies of maxBody bytes, or of 8 MiB if that is more.
func NewBudget(maxBody int64) *Budget {
	const bodies = 12
	return &Budget{maxBody: maxBody, free: bodies * min(max(maxBody, 8<<20), math.MaxInt64/bodies)}
}

func (b *Budget) join() *share {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.arriving = append(b.arriving, new(share))
	return b.arriving[len(b.arriving)-1]
}

// add appends chunk to the body, and reports false if it has been cut off.
func (b *Budget) add(s *share, chunk []byte, announced int64) bool {
	s.mu.Lock()
	need, size := len(s.body)+len(chunk), int64(cap(s.body))
	s.mu.Unlock()
	if int64(need) > size {
		size = nextSize(int64(need), announced, b.maxBody)
		b.resize(s, size)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cut {
		return false
	}
	if need > cap(s.body) {
		s.body = append(make([]byte, 0, size), s.body...)
	}
	s.body = append(s.body, chunk...)
	return true
}

// resize cuts off the oldest bodies until there is room, which can be s itself.
func (b *Budget) resize(s *share, size int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Contains(b.arriving, s) {
		return
	}
	b.free, s.size = b.free+s.size-size, size
	for b.free < 0 {
		b.cutOff(b.arriving[0])
	}
}

func (b *Budget) cutOff(s *share) {
	b.leave(s)
	b.free, s.size = b.free+s.size, 0
	s.mu.Lock()
	defer s.mu.Unlock()
	s.body, s.cut = nil, true
}

func (b *Budget) leave(s *share) {
	b.arriving = slices.DeleteFunc(b.arriving, func(other *share) bool { return other == s })
}

// finish returns the whole body. It goes on counting, but can no longer be cut off.
func (b *Budget) finish(s *share) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.leave(s); s.cut {
		return nil, ErrOverBudget
	}
	return s.body, nil
}

func (b *Budget) release(s *share) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.cutOff(s)
}
