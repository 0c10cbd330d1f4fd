package inboxui

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hookonce/hookonce/inbox"
)

// A search is the part of an address that chooses entries.
type search struct {
	url.Values
	filter inbox.Filter
}

func readSearch(query url.Values) (s search, err error) {
	s.Values = url.Values{}
	for _, name := range []string{"q", "key", "id", "subject", "state", "receiver", "tenant", "type", "since", "until"} {
		value := strings.TrimSpace(query.Get(name))
		if name == "key" || name == "id" { // they come from links, and an id can end in a space
			value = query.Get(name)
		}
		if value != "" {
			s.Set(name, value)
		}
	}
	s.filter = inbox.Filter{
		Key: s.Get("key"), EventID: s.Get("id"), Subject: s.Get("subject"), State: inbox.State(strings.ToLower(s.Get("state"))),
		Receiver: s.Get("receiver"), Tenant: s.Get("tenant"), Type: s.Get("type"), NoBody: true,
	}
	if s.filter.State != "" && !slices.Contains(inbox.States(), s.filter.State) {
		return s, fault{http.StatusBadRequest, fmt.Sprintf("There is no state %.50q. The states are %v.", s.filter.State, inbox.States())}
	}
	if s.filter.Since, err = readTime(s.Get("since")); err == nil {
		s.filter.Until, err = readTime(s.Get("until"))
	}
	return s, err
}

func readTime(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{"2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339, time.DateTime, time.DateOnly} {
		if t, err := time.Parse(layout, strings.ToUpper(text)); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fault{http.StatusBadRequest, fmt.Sprintf("%.50q is not a time like 2027-01-02 or 2027-01-02T15:04, which is read as UTC.", text)}
}

// With returns the address of this search, changed by names and values in turn. An empty value removes its name.
func (s search) With(pairs ...string) string {
	query := url.Values{}
	maps.Copy(query, s.Values)
	for pair := range slices.Chunk(pairs, 2) {
		if query.Del(pair[0]); pair[1] != "" {
			query.Set(pair[0], pair[1])
		}
	}
	return "?" + query.Encode()
}

// resolve finds out whether the search box holds a key, an event id or a subject, and redirects to that.
func (v *visit) resolve() error {
	text := v.Search.Get("q")
	var found [3][]inbox.Entry
	for i, f := range []inbox.Filter{{Key: text}, {EventID: text}, {Subject: text}} {
		var err error
		if found[i], err = v.first(2, f); err != nil {
			return err
		}
	}
	switch byKey, byID, bySubject := found[0], found[1], found[2]; {
	case len(byKey) > 0:
		return v.redirect(link("key", text))
	case len(byID) == 1 && len(bySubject) == 0:
		return v.redirect(link("key", byID[0].Key))
	case len(byID) == 0 && len(bySubject) > 0:
		return v.redirect(v.Search.With("q", "", "subject", text))
	}
	return v.redirect(v.Search.With("q", "", "id", text))
}

// first returns up to n entries, without their bodies.
func (v *visit) first(n int, f inbox.Filter) (entries []inbox.Entry, err error) {
	f.NoBody = true
	for e, err := range v.in.List(v.r.Context(), f) {
		if err != nil {
			return nil, err
		}
		if entries = append(entries, e); len(entries) == n {
			break
		}
	}
	return entries, nil
}
