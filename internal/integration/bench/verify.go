package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

func (b *bench) verify() {
	b.table("Verify", "Provider", "Body", "Time", "Allocations",
		"Faster than the peer with id and type", "The same, `data` first", "Time of the peer's bare check", "Time of SHA-256")
	for _, p := range providers {
		v := must(hookonce.NewVerifier(p.scheme, hooktest.Secret))
		ours := func(r request) { must(v.Verify(r.header, r.body)) }
		bare := func(r request) { check(p.peerCheck(r.header, r.body)) }
		peer := func(r request) {
			bare(r)
			if p.name != "Lumeus" { // its check has read them
				check(json.Unmarshal(r.body, new(struct {
					ID   string `json:"id"`
					Type string `json:"type"`
				})))
			}
		}
		hash := func(r request) {
			for range p.shaPasses {
				sha256.Sum256(r.body)
			}
		}
		for _, size := range sizes {
			in := b.requests(p, size, true, hooktest.Secret)
			t := b.medians(len(in), each(in, ours), each(in, peer), each(in, bare), each(in, hash))
			allocations := testing.AllocsPerRun(100, func() { ours(in[0]) })
			in = b.requests(p, size, false, hooktest.Secret)
			late := b.medians(len(in), each(in, ours), each(in, peer))
			b.row(p.name, sizeName(size), t[0].String(), fmt.Sprint(allocations),
				ratio(t[1], t[0]), ratio(late[1], late[0]), ratio(t[0], t[2]), ratio(t[0], t[3]))
		}
	}
}
