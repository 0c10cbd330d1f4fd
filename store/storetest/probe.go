package storetest

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hookonce/hookonce"
)

// A probe calls a store for one rule and keeps the first fault: later ones follow from it.
type probe struct {
	ctx    context.Context
	store  hookonce.Store
	prefix string

	once  sync.Once
	fault error
}

func (p *probe) fail(err error) { p.once.Do(func() { p.fault = err }) }

func (p *probe) check(call, key string, err error) {
	if err != nil {
		p.fail(fmt.Errorf("%s(%.40q): %w", call, key, err))
	}
}

func (p *probe) claim(key, owner string, ttl time.Duration) hookonce.ClaimState {
	state, err := p.store.Claim(p.ctx, p.prefix+key, owner, ttl)
	p.check("Claim", key, err)
	return state
}

func (p *probe) want(want hookonce.ClaimState, key, owner string, ttl time.Duration) {
	if got := p.claim(key, owner, ttl); got != want {
		p.fail(fmt.Errorf("Claim(%.40q) by %.40q gave %v, want %v", key, owner, got, want))
	}
}

func (p *probe) complete(key string, keep time.Duration) {
	p.check("Complete", key, p.store.Complete(p.ctx, p.prefix+key, keep))
}

func (p *probe) release(key, owner string) {
	p.check("Release", key, p.store.Release(p.ctx, p.prefix+key, owner))
}

// wait lets every short record expire.
func (p *probe) wait() {
	select {
	case <-time.After(lapse):
	case <-p.ctx.Done():
		p.fail(p.ctx.Err())
	}
}
