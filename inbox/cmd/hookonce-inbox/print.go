package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/hookonce/hookonce/inbox"
)

// A printer writes tables, or JSON. Senders wrote much of the text, so all of it is escaped.
type printer struct {
	out        io.Writer
	json, body bool
}

// escape spells out whatever a terminal would act on or hide. Inside JSON, the result is the same JSON.
func escape(text string) string {
	var escaped strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&escaped, `\x%02x`, text[0])
		case unicode.IsGraphic(r):
			escaped.WriteRune(r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&escaped, `\u%04x`, unit)
			}
		}
		text = text[size:]
	}
	return escaped.String()
}

func (p printer) object(v any) error {
	text, err := json.Marshal(v)
	if err == nil {
		_, err = fmt.Fprintln(p.out, escape(string(text)))
	}
	return err
}

func (p printer) table() *tabwriter.Writer { return tabwriter.NewWriter(p.out, 0, 0, 2, ' ', 0) }

// row leaves errors to the table's Flush.
func row(table io.Writer, cells ...string) {
	for i := range cells {
		cells[i] = escape(cells[i])
	}
	_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
}

func moment(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func (p printer) count(what string, n int) error {
	if p.json {
		return p.object(map[string]int{what: n})
	}
	_, err := fmt.Fprintln(p.out, n, what)
	return err
}

func (p printer) stats(s inbox.Stats) error {
	var age time.Duration
	if !s.OldestWaiting.IsZero() {
		age = time.Since(s.OldestWaiting).Round(time.Second)
	}
	if p.json {
		return p.object(struct {
			Counts map[inbox.State]int `json:"counts"`
			Age    float64             `json:"oldest_waiting_seconds"`
		}{s.Counts, age.Seconds()})
	}
	table := p.table()
	for _, state := range inbox.States() {
		row(table, string(state), strconv.Itoa(s.Counts[state]))
	}
	if !s.OldestWaiting.IsZero() {
		row(table, "oldest waiting", age.String())
	}
	return table.Flush()
}

func (p printer) entryTable() *tabwriter.Writer {
	table := p.table()
	if !p.json {
		row(table, "KEY", "TYPE", "STATE", "ATTEMPTS", "RECEIVED", "LAST ERROR")
	}
	return table
}

func (p printer) entryRow(table io.Writer, e inbox.Entry) error {
	if p.json {
		return p.entry(e)
	}
	row(table, e.Key, fmt.Sprintf("%.60s", e.Delivery.Type), string(e.State), strconv.Itoa(e.Attempts), moment(e.ReceivedAt), fmt.Sprintf("%.100s", e.LastError))
	return nil
}

func (p printer) entry(e inbox.Entry) error {
	d := e.Delivery
	var body []byte
	if p.body {
		body = d.Body
	}
	if p.json {
		return p.object(struct {
			Key           string      `json:"key"`
			ID            string      `json:"id"`
			Receiver      string      `json:"receiver"`
			Tenant        string      `json:"tenant,omitzero"`
			Provider      string      `json:"provider"`
			Type          string      `json:"type"`
			State         inbox.State `json:"state"`
			Attempts      int         `json:"attempts"`
			ReceivedAt    time.Time   `json:"received_at"`
			NextAttemptAt time.Time   `json:"next_attempt_at,omitzero"`
			LastError     string      `json:"last_error,omitzero"`
			Body          []byte      `json:"body,omitzero"`
		}{e.Key, d.ID, d.Receiver, d.Tenant, d.Provider, d.Type, e.State, e.Attempts, e.ReceivedAt.UTC(), e.NextAttemptAt.UTC(), e.LastError, body})
	}
	table := p.table()
	for _, line := range [][2]string{
		{"key", e.Key}, {"id", d.ID}, {"receiver", d.Receiver}, {"tenant", d.Tenant}, {"provider", d.Provider}, {"type", d.Type}, {"state", string(e.State)},
		{"attempts", strconv.Itoa(e.Attempts)}, {"received", moment(e.ReceivedAt)}, {"next attempt", moment(e.NextAttemptAt)},
		{"last error", e.LastError}, {"body", string(body)},
	} {
		if line[1] != "" {
			row(table, line[0], line[1])
		}
	}
	row(table)
	return table.Flush()
}
