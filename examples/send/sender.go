package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"time"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

const (
	lumeusAnswerBytes = 4 << 10
	lumeusHeaderBytes = 8 << 10
)

var errPaused = errors.New("410 Gone: Luma would pause the webhook")

// A sender judges answers as its provider does.
type sender struct {
	rules    hookonce.Rules
	target   string
	header   http.Header // replaces the provider's headers of the same names
	speed    float64
	verifier *hookonce.Verifier
	out      io.Writer
}

func (s sender) deliver(event hooktest.Event) error {
	if s.rules.UnsignedID && !s.rules.Replayable {
		// Within the last run's second, the same body under a new id would be a replay.
		time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
	}
	for attempt := 1; ; attempt++ {
		h, body, err := event.Sign()
		if err != nil {
			return err
		}
		maps.Copy(h, s.header)
		status, err := s.post(h, body)
		if err == nil {
			_, _ = fmt.Fprintf(s.out, "attempt %d: %s: delivered%s\n", attempt, status, s.name(h, body))
			return nil
		}
		if attempt > len(s.rules.RetryWaits) || errors.Is(err, errPaused) {
			return fmt.Errorf("attempt %d failed: %w", attempt, err)
		}
		wait := time.Duration(float64(s.rules.RetryWaits[attempt-1]) / s.speed)
		_, _ = fmt.Fprintf(s.out, "attempt %d: %v; retrying in %v\n", attempt, err, wait)
		time.Sleep(wait)
	}
}

// name gives the event's id, where the server can have read one.
func (s sender) name(h http.Header, body []byte) string {
	if d, err := s.verifier.Verify(h, body); err == nil && d.ID != "" {
		return " as " + d.ID
	}
	return ""
}

func (s sender) post(h http.Header, body []byte) (status string, err error) {
	r, err := http.NewRequest(http.MethodPost, s.target, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	r.Header = h
	isLumeus := s.rules.Provider == "lumeus"
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true}
	if isLumeus {
		transport.MaxResponseHeaderBytes = lumeusHeaderBytes
	}
	client := http.Client{
		Transport:     transport,
		Timeout:       s.rules.AnswerWithin,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(r)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, lumeusAnswerBytes+1))
	switch {
	case err != nil:
		return "", err
	case response.StatusCode == http.StatusGone && s.rules.Provider == "luma":
		return "", errPaused
	case response.StatusCode/100 == 3:
		return "", fmt.Errorf("%s: redirects are not followed", response.Status)
	case response.StatusCode/100 != 2:
		return "", fmt.Errorf("%s: %.80q", response.Status, answer)
	case isLumeus && len(answer) > lumeusAnswerBytes:
		return "", fmt.Errorf("%s, but the answer is over Lumeus's limit of 4 KiB", response.Status)
	}
	return response.Status, nil
}
