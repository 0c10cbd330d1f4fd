package hookonce_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
	"github.com/hookonce/hookonce/schemes"
)

// floodBody is the largest limit that gets the smallest budget, which is twelve such bodies.
const floodBody = 8 << 20

func withFloodBody(c *hookonce.Config) { c.MaxBodyBytes = floodBody }

func signedOfSize(t *testing.T, size int) (http.Header, []byte) {
	body := bytes.Repeat([]byte(" "), size)
	copy(body, "{}")
	return sign(t, hooktest.NewEvent(schemes.GitHub{}, secret, body).WithType("push"))
}

// pause is a reader that ends when it has been called.
type pause func()

func (p pause) Read([]byte) (int, error) {
	p()
	return 0, io.EOF
}

func pausedBeforeItsLastByte(body []byte, wait func()) io.ReadCloser {
	return io.NopCloser(io.MultiReader(bytes.NewReader(body[:len(body)-1]), pause(wait), bytes.NewReader(body[len(body)-1:])))
}

func TestTenOfGitHubsLargestEventsPassAtOnce(t *testing.T) {
	const senders = 10
	size := 25 << 20
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		size = 10 << 20 // the detector triples the memory, and ten of these are still over the smallest budget
	}
	h, body := signedOfSize(t, size)
	var runs counter
	rc := newRig(t, schemes.GitHub{}, func(c *hookonce.Config) { c.OnResult, c.MaxBodyBytes = nil, int64(size) })
	server := httptest.NewServer(rc.Handle(&runs))
	defer server.Close()

	var sent, answered sync.WaitGroup
	sent.Add(senders)
	for i := range senders {
		arrive := sync.OnceFunc(sent.Done)
		r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, server.URL, pausedBeforeItsLastByte(body, func() { arrive(); sent.Wait() }))
		require.NoError(t, err)
		r.Header, r.ContentLength = h.Clone(), int64(len(body))
		r.Header.Set("X-Github-Delivery", strings.Repeat("a", i+1))
		answered.Go(func() {
			defer arrive()
			if response, err := server.Client().Do(r); assert.NoError(t, err) {
				assert.Equal(t, 204, response.StatusCode)
				assert.NoError(t, response.Body.Close())
			}
		})
	}
	answered.Wait()
	assert.EqualValues(t, senders, runs.Load())
}

func TestSendersThatStallLoseTheirMemoryToARealEvent(t *testing.T) {
	h, body := signedOfSize(t, floodBody)
	synctest.Test(t, func(t *testing.T) {
		endpoint := newRig(t, schemes.GitHub{}, withFloodBody).Handle(new(counter))
		resume, answers, before := make(chan struct{}), make([]*httptest.ResponseRecorder, 24), liveHeap()
		for i := range answers {
			r := post(http.Header{}, body)
			if r.Body = pausedBeforeItsLastByte(body, func() { <-resume }); i%2 == 0 {
				r.ContentLength = -1
			}
			go func() { answers[i] = serve(endpoint, r) }()
			synctest.Wait()
		}
		assert.Less(t, liveHeap()-before, int64(13*floodBody))
		assert.Equal(t, 204, serve(endpoint, post(h, body)).Code)

		close(resume)
		synctest.Wait()
		for _, w := range answers[:13] {
			requireAnswer(t, w, 503, "overloaded")
		}
		for _, w := range answers[13:] {
			requireAnswer(t, w, 401, "invalid_webhook_signature")
		}
	})
}

func TestAFullBudgetRefusesOnlyLargeBodiesAndOutlivesPanics(t *testing.T) {
	_, forged := signedOfSize(t, floodBody)
	synctest.Test(t, func(t *testing.T) {
		resume := make(chan struct{})
		endpoint := newRig(t, schemes.GitHub{}, withFloodBody, func(c *hookonce.Config) {
			c.Secrets, c.SecretsFor = nil, func(r *http.Request) (string, []string, error) {
				if len(r.Header) == 0 {
					<-resume
					panic("boom")
				}
				return "", []string{secret}, nil
			}
		}).Handle(new(counter))
		for range 12 {
			go serve(endpoint, post(http.Header{}, forged))
		}
		synctest.Wait()
		chunked := post(signedOfSize(t, 64<<10))
		chunked.ContentLength = -1
		assert.Equal(t, 204, serve(endpoint, chunked).Code)
		assert.Equal(t, 204, serve(endpoint, post(signedOfSize(t, 64<<10))).Code)
		assert.Equal(t, 503, serve(endpoint, post(signedOfSize(t, 65<<10))).Code)

		close(resume)
		synctest.Wait()
		assert.Equal(t, 204, serve(endpoint, post(signedOfSize(t, 65<<10))).Code)
	})
}

func TestAVerifiedBodyLeavesTheBudget(t *testing.T) {
	h, body := signedOfSize(t, floodBody)
	synctest.Test(t, func(t *testing.T) {
		endpoint := newRig(t, schemes.GitHub{}, withFloodBody).Handle(onDelivery(func(*hookonce.Delivery) { time.Sleep(time.Second) }))
		var wg sync.WaitGroup
		for i := range 13 {
			r := post(h.Clone(), body)
			r.Header.Set("X-Github-Delivery", strings.Repeat("a", i+1))
			wg.Go(func() { assert.Equal(t, 204, serve(endpoint, r).Code) })
			synctest.Wait()
		}
		wg.Wait()
	})
}

func TestRejectedRequestsGetSixtyLinesAMinuteForEachCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rc := newRig(t, hookonce.Lumeo{})
		endpoint := rc.Handle(new(counter))
		lines := func(text string) int { return strings.Count(rc.log.String(), text) }
		for minute := range 2 {
			for range 100 {
				serve(endpoint, post(http.Header{}, nil))
				deliver(endpoint, payment("p"))
			}
			serve(endpoint, httptest.NewRequest(http.MethodGet, "/", nil))
			assert.Equal(t, 60*(minute+1), lines("code=invalid_webhook_signature error="))
			assert.Equal(t, minute+1, lines("code=method_not_allowed"))
			assert.Equal(t, 100*(minute+1), lines("status=204"))
			assert.Equal(t, minute, lines("code=invalid_webhook_signature left_out=40\n"))
			time.Sleep(time.Minute)
		}
		deliver(endpoint, payment("p")) // any request brings the count
		deliver(endpoint, payment("p"))
		assert.Equal(t, 2, lines("left_out="))
		assert.Len(t, rc.results, 2*201+2)
	})
}

func TestAStrangersOddSlugIsNoOutage(t *testing.T) {
	for name, lookUp := range map[string]func(*http.Request) (string, []string, error){
		"the database refuses it": func(*http.Request) (string, []string, error) { return "", nil, errors.New("invalid byte sequence") },
		"every slug has a secret": func(r *http.Request) (string, []string, error) { return r.URL.Path, []string{"whsec_other"}, nil },
	} {
		t.Run(name, func(t *testing.T) {
			rc := newRig(t, hookonce.Lumeo{}, func(c *hookonce.Config) { c.Secrets, c.SecretsFor = nil, lookUp })
			for _, target := range []string{"/%00", "/%ff", "/a?tenant=%00"} {
				requireAnswer(t, serve(rc.Handle(new(counter)), payment("p").Request(target)), 401, "invalid_webhook_signature")
				assert.Equal(t, hookonce.OutcomeRejected, rc.last().Outcome)
			}
		})
	}
}
