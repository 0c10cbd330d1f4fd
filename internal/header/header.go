// Package header reads and writes the headers that carry signatures.
package header

import (
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hookonce/hookonce/internal/mac"
)

// Get returns the value of a header, trimmed. Unlike [http.Header.Get] it
// finds a name in any letter case: Lambda-style callers fill the map themselves.
func Get(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return rejoin(values)
	}
	for spelled, values := range h {
		if len(spelled) == len(name) && len(values) > 0 && strings.EqualFold(spelled, name) {
			return rejoin(values)
		}
	}
	return ""
}

// firstOfList matches how a list of signatures starts: "t=1" or "v1". An id does not,
// so one that a proxy has added a second value to stays what it was.
var firstOfList = regexp.MustCompile(`^(\w+ *=[^,=][^,]*|v\d+[a-z]?)$`)

// rejoin undoes an adapter that splits a header at its commas. Of a header that
// was sent twice, split or not, it returns the first copy.
func rejoin(values []string) string {
	first := strings.TrimSpace(values[0])
	if len(values) == 1 || !firstOfList.MatchString(first) {
		return first
	}
	parts := []string{first}
	for rest := values[1:]; len(rest) > 0 && !startsAgain(parts, rest); rest = rest[1:] {
		parts = append(parts, strings.TrimSpace(rest[0]))
	}
	return strings.Join(parts, ",")
}

// startsAgain reports whether rest is a second copy of the list. A bare "v1" stands
// before every signature, so it starts a copy only if the first signature follows it.
func startsAgain(parts, rest []string) bool {
	if strings.TrimSpace(rest[0]) != parts[0] {
		return false
	}
	return strings.Contains(parts[0], "=") || len(parts) == 1 || len(rest) == 1 || strings.TrimSpace(rest[1]) == parts[1]
}

const maxTimestampDigits = 12

// ErrForm says that a header is missing or is not of the scheme's form.
var ErrForm = errors.New("header")

// Fault is the ErrForm of a header with the given value.
func Fault(name, value, form string) error {
	if value == "" {
		return fmt.Errorf("the %s %w is missing", name, ErrForm)
	}
	return fmt.Errorf("the %s %w is not of the form %s", name, ErrForm, form)
}

const timestampedForm = "t=<Unix seconds>,v1=<64 hex digits>"

// Parse reads "t=<Unix seconds>,v1=<hex>" and returns each well-formed v1. Parts
// may come in any order and with spaces, and unknown ones are skipped. The
// timestamp is returned as spelled, because that is what is signed.
func Parse(name, value string) (timestamp string, macs [][]byte, err error) {
	room := new(struct { // one allocation for the usual header
		first mac.Sum
		macs  [1][]byte
	})
	macs = room.macs[:0]
	for part := range strings.SplitSeq(value, ",") {
		label, text, _ := strings.Cut(part, "=")
		switch strings.TrimSpace(label) {
		case "t":
			timestamp = strings.TrimSpace(text)
		case "v1":
			if sum, ok := mac.ParseHex(strings.TrimSpace(text)); ok && len(macs) == 0 {
				room.first = sum
				macs = append(macs, room.first[:])
			} else if ok {
				macs = append(macs, slices.Clone(sum[:]))
			}
		}
	}
	if len(macs) == 0 || Time(timestamp).IsZero() {
		return "", nil, Fault(name, value, timestampedForm)
	}
	return timestamp, macs, nil
}

// ParseStrict is Parse for a value with one t, then one v1, and nothing else.
func ParseStrict(name, value string) (timestamp string, sum mac.Sum, err error) {
	first, second, _ := strings.Cut(value, ",")
	timestamp, labelled := strings.CutPrefix(first, "t=")
	sum, ok := mac.ParseLabelled(second, "v1=")
	if !labelled || !ok || Time(timestamp).IsZero() {
		return "", mac.Sum{}, Fault(name, value, timestampedForm)
	}
	return timestamp, sum, nil
}

// Seconds spells a time as Time reads it.
func Seconds(at time.Time) string { return strconv.FormatInt(at.Unix(), 10) }

// Time returns the time that 1 to 12 digits name, and the zero time for other text.
func Time(timestamp string) time.Time {
	if len(timestamp) > maxTimestampDigits {
		return time.Time{}
	}
	seconds, err := strconv.ParseUint(timestamp, 10, 63)
	if err != nil {
		return time.Time{}
	}
	return time.Unix(int64(seconds), 0).UTC()
}

// Sign returns the value that Parse reads, with one v1 for each key.
func Sign(at time.Time, message []byte, keys ...*mac.Key) string {
	timestamp := Seconds(at)
	parts := []string{"t=" + timestamp}
	for _, key := range keys {
		parts = append(parts, "v1="+key.Sum(timestamp+".", message).Hex())
	}
	return strings.Join(parts, ",")
}
