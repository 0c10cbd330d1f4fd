package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

func loadBody(scheme hookonce.Scheme, topic, file string, stdin io.Reader) ([]byte, error) {
	if topics := hooktest.SampleTopics(scheme); file == "" || topic != "" {
		if len(topics) == 0 {
			return nil, errors.New("give -file and no -type, since there are no samples for this provider")
		}
		if file != "" || !slices.Contains(topics, topic) {
			return nil, fmt.Errorf("give either -file, or -type with one of: %s", strings.Join(topics, ", "))
		}
		return hooktest.Sample(scheme, topic), nil
	}
	var body []byte
	var err error
	if file == "-" {
		file = "standard input"
		body, err = io.ReadAll(stdin)
	} else {
		body, err = os.ReadFile(file)
	}
	if err != nil {
		return nil, err
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	switch text := string(bytes.TrimSpace(body)); {
	case text == "":
		return nil, fmt.Errorf("%s is empty", file)
	case text == "null":
		return nil, fmt.Errorf("%s is not a JSON object", file)
	case isInboxEntry(body):
		return nil, fmt.Errorf("%s describes an entry of the inbox, and is not the event: use the output of hookonce-inbox body KEY", file)
	}
	if err := json.Unmarshal(body, new(struct{})); err != nil {
		return nil, fmt.Errorf("%s is not a JSON object in UTF-8: %w", file, err)
	}
	return body, nil
}

// isInboxEntry reports whether the first JSON value has every member that hookonce-inbox always prints for an entry.
func isInboxEntry(body []byte) bool {
	var members map[string]json.RawMessage
	return json.NewDecoder(bytes.NewReader(body)).Decode(&members) == nil &&
		!slices.ContainsFunc([]string{"key", "id", "receiver", "provider", "type", "state", "attempts", "received_at"},
			func(name string) bool { return members[name] == nil })
}
