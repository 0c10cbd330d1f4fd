package hookonce_test

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/hooktest"
)

func statusFrom(t *testing.T, server *httptest.Server, e hooktest.Event) int {
	t.Helper()
	response, err := server.Client().Do(e.Request(server.URL))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	return response.StatusCode
}

func TestAHandlerThatFailsOnceRunsTwice(t *testing.T) {
	type firstRun func() bool
	handled := func(fail func() error) func(*rig, firstRun) http.Handler {
		return func(rc *rig, first firstRun) http.Handler {
			return rc.Handle(hookonce.HandlerFunc(func(context.Context, *hookonce.Delivery) error {
				if first() {
					return fail()
				}
				return nil
			}))
		}
	}
	wrapped := func(fail func(http.ResponseWriter)) func(*rig, firstRun) http.Handler {
		return func(rc *rig, first firstRun) http.Handler {
			return rc.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if first() {
					fail(w)
					return
				}
				w.WriteHeader(http.StatusNoContent)
			}))
		}
	}
	for name, build := range map[string]func(*rig, firstRun) http.Handler{
		"error":               handled(func() error { return errors.New("down") }),
		"one of our errors":   handled(func() error { return hookonce.ErrInvalidSignature }),
		"a bare ErrDuplicate": handled(func() error { return hookonce.ErrDuplicate }),
		"panic":               handled(func() error { panic("boom") }),
		"wrapped 500":         wrapped(func(w http.ResponseWriter) { w.WriteHeader(500) }),
		"wrapped silence":     wrapped(func(http.ResponseWriter) {}),
		"wrapped flush alone": wrapped(func(w http.ResponseWriter) { w.(http.Flusher).Flush() }),
		"wrapped 103 alone":   wrapped(func(w http.ResponseWriter) { w.WriteHeader(103) }),
		"ErrAbortHandler":     handled(func() error { panic(http.ErrAbortHandler) }),
		"wrapped 103, 500":    wrapped(func(w http.ResponseWriter) { w.WriteHeader(103); w.WriteHeader(500) }),
		"wrapped panic":       wrapped(func(http.ResponseWriter) { panic("boom") }),
		"wrapped 200, flush, panic": wrapped(func(w http.ResponseWriter) {
			_, _ = io.WriteString(w, strings.Repeat("ok", 1<<16))
			assert.NoError(t, http.NewResponseController(w).Flush())
			panic("boom")
		}),
	} {
		t.Run(name, func(t *testing.T) {
			eachProvider(t, func(t *testing.T, p provider) {
				var runs atomic.Int64
				server := httptest.NewServer(build(newRig(t, p.scheme), func() bool { return runs.Add(1) == 1 }))
				defer server.Close()
				for _, want := range []int{500, 204, 204} {
					require.Equal(t, want, statusFrom(t, server, p.event()))
				}
				assert.EqualValues(t, 2, runs.Load())
			})
		})
	}
}

func TestAHangUpDuringAFailingAttemptFreesTheEvent(t *testing.T) {
	entered, gone, ended := make(chan struct{}), make(chan struct{}), make(chan hookonce.Result, 3)
	rc := newRig(t, hookonce.Lumeo{}, withStore(strictStore{hookonce.NewMemoryStore()}), func(c *hookonce.Config) {
		c.OnResult = func(_ context.Context, r hookonce.Result) { ended <- r }
	})
	var runs, requests atomic.Int64
	handler := rc.Handle(hookonce.HandlerFunc(func(ctx context.Context, _ *hookonce.Delivery) error {
		if runs.Add(1) > 1 {
			return nil
		}
		close(entered)
		<-gone
		assert.NoError(t, ctx.Err())
		return errors.New("down")
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) == 1 {
			context.AfterFunc(r.Context(), func() { close(gone) })
		}
		handler.ServeHTTP(w, r)
	}))
	defer server.Close()

	ctx, hangUp := context.WithCancel(t.Context())
	go func() { <-entered; hangUp() }()
	_, err := server.Client().Do(lumeoProvider.event().Request(server.URL).WithContext(ctx)) //nolint:bodyclose // there is no response
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 500, (<-ended).Status)
	assert.Equal(t, 204, statusFrom(t, server, lumeoProvider.event()))
	assert.Equal(t, 204, statusFrom(t, server, lumeoProvider.event()))
	assert.EqualValues(t, 2, runs.Load())
}

func TestHandlerContext(t *testing.T) {
	type key struct{}
	for outer, want := range map[time.Duration]time.Duration{time.Hour: 30 * time.Second, time.Second: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), key{}, "kept"), outer)
			defer cancel()
			rc := newRig(t, hookonce.Lumeo{})
			serve(rc.Handle(hookonce.HandlerFunc(func(ctx context.Context, _ *hookonce.Delivery) error {
				assert.Equal(t, "kept", ctx.Value(key{}))
				<-ctx.Done()
				return ctx.Err()
			})), lumeoProvider.event().Request("/").WithContext(ctx))
			require.ErrorIs(t, rc.last().Err, context.DeadlineExceeded)
			assert.Equal(t, want, rc.last().Duration)
		})
	}
}

func TestOnlyPost(t *testing.T) {
	w := serve(newRig(t, hookonce.Luma{}).Handle(new(counter)), httptest.NewRequest(http.MethodGet, "/", nil))
	requireAnswer(t, w, 405, "method_not_allowed")
	assert.Equal(t, "POST", w.Header().Get("Allow"))
}

type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestBodyLimit(t *testing.T) {
	eachProvider(t, func(t *testing.T, p provider) {
		limit := map[string]int{"lumeo": 4 << 20, "luma": 4 << 20, "lumeus": 256 << 10}[p.name]
		handler := newRig(t, p.scheme).Handle(new(counter))

		body := new(endless)
		r := httptest.NewRequest(http.MethodPost, "/", body)
		requireAnswer(t, serve(handler, r), 413, "body_too_large")
		assert.Equal(t, limit+1, body.read)

		r.ContentLength, body.read = int64(limit+1), 0
		requireAnswer(t, serve(handler, r), 413, "body_too_large")
		assert.Zero(t, body.read)

		full := hooktest.Sample(p.scheme, p.topic)
		full = append(full, bytes.Repeat([]byte(" "), limit-len(full))...)
		for _, length := range []int64{int64(limit), -1} {
			r = hooktest.NewRequest("/", p.scheme, secret, full)
			r.ContentLength = length
			assert.Equal(t, 204, serve(handler, r).Code)
		}
	})
}

func TestASenderThatBreaksOffReservesLittle(t *testing.T) {
	server := httptest.NewServer(newRig(t, hookonce.Luma{}).Handle(new(counter)))
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	require.NoError(t, err)
	defer conn.Close()

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err = fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n{", 4<<20)
	require.NoError(t, err)
	require.NoError(t, conn.(*net.TCPConn).CloseWrite())
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	runtime.ReadMemStats(&after)

	code, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	assert.Equal(t, "400 body_unreadable", fmt.Sprintf("%d %s", response.StatusCode, code))
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(256<<10))
}

func TestBodyAlreadyRead(t *testing.T) {
	for name, earlier := range map[string]func(*http.Request){
		"all":    func(r *http.Request) { _, _ = io.ReadAll(r.Body) },
		"a part": func(r *http.Request) { _, _ = r.Body.Read(make([]byte, 5)) },
		"closed": func(r *http.Request) { _ = r.Body.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			rc := newRig(t, hookonce.Luma{})
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				earlier(r)
				rc.Handle(new(counter)).ServeHTTP(w, r)
			}))
			assert.Equal(t, 500, statusFrom(t, server, lumaProvider.event()))
			server.Close()
			require.ErrorIs(t, rc.last().Err, hookonce.ErrBodyAlreadyRead)
		})
	}
}

type slowReader struct{ io.Reader }

func (s slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Hour)
	return s.Reader.Read(p)
}

func TestASlowBodyDoesNotStretchTheTolerance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := lumaProvider.event().Request("/")
		r.Body = io.NopCloser(slowReader{r.Body})
		requireAnswer(t, serve(newRig(t, hookonce.Luma{}).Handle(new(counter)), r), 401, "invalid_webhook_signature")
	})
}

func TestAChunkedBodyTakesLittleMoreThanTheLimit(t *testing.T) {
	for _, limit := range []int64{256 << 10, 3_000_000, 4 << 20} {
		for _, size := range []int64{limit, 2 * limit} {
			handler := newRig(t, hookonce.Lumeo{}, func(c *hookonce.Config) { c.MaxBodyBytes = limit }).Handle(new(counter))
			r := httptest.NewRequest(http.MethodPost, "/", io.LimitReader(new(endless), size))
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			assert.Equal(t, size > limit, serve(handler, r).Code == 413)
			runtime.ReadMemStats(&after)
			assert.Less(t, float64(after.TotalAlloc-before.TotalAlloc), 1.3*float64(limit)+16<<10)
		}
	}
}

// pipeListener serves connections that a synctest bubble can wait on.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}
func (l pipeListener) Close() error { close(l); return nil }
func (pipeListener) Addr() net.Addr { return &net.UnixAddr{} }

func TestAStalledSenderIsCutOff(t *testing.T) {
	type statusRecorder struct{ http.ResponseWriter } // with no Unwrap, as people write it
	for _, c := range []struct {
		method, want        string
		readTimeout, within time.Duration
	}{
		{"POST", "400", 0, 30 * time.Second}, {"PUT", "405", 0, 30 * time.Second},
		{"POST", "400", time.Hour, 30 * time.Second}, {"POST", "400", time.Second, 2 * time.Second}, // a server may pause before it closes
	} {
		synctest.Test(t, func(t *testing.T) {
			handler, listener := newRig(t, hookonce.Luma{}).Handle(new(counter)), make(pipeListener)
			server := &http.Server{ReadTimeout: c.readTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				handler.ServeHTTP(&statusRecorder{w}, r)
			})}
			go func() { _ = server.Serve(listener) }()
			client, accepted := net.Pipe()
			listener <- accepted
			began := time.Now()
			_, err := io.WriteString(client, c.method+" / HTTP/1.1\r\nHost: x\r\nContent-Length: 10\r\n\r\n{")
			require.NoError(t, err)
			answer, err := io.ReadAll(client)
			require.NoError(t, err)
			assert.Contains(t, string(answer), "HTTP/1.1 "+c.want)
			assert.LessOrEqual(t, time.Since(began), c.within)
			require.NoError(t, server.Close())
		})
	}
}
