package hookonce_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/hooktest"
)

func TestWrapPassesRequestAndAnswerOn(t *testing.T) {
	body := hooktest.Sample(hookonce.Luma{}, luma.GuestRegistered)
	handler := newRig(t, hookonce.Luma{}).Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		read, err := io.ReadAll(r.Body)
		assert.NoError(t, err)
		assert.Equal(t, body, read)
		d, _ := hookonce.FromContext(r.Context())
		e, err := luma.GuestRegistered.Decode(d)
		assert.NoError(t, err)
		assert.Equal(t, "test", e.Receiver)
		w.Header().Set("X-Inner", w.Header().Get("X-Outer"))
		w.WriteHeader(http.StatusAccepted)
		_, _ = io.WriteString(w, e.Data.UserEmail)
	}))
	w := httptest.NewRecorder()
	w.Header().Set("X-Outer", "1")
	handler.ServeHTTP(w, lumaProvider.event().Request("/"))
	requireAnswer(t, w, 202, "ines.okafor@example.com")
	assert.Equal(t, http.Header{"X-Outer": {"1"}, "X-Inner": {"1"}}, w.Header())
}

func TestSilenceUnderWrapIsAFailureAndTheLogSaysWhatToDo(t *testing.T) {
	rc := newRig(t, hookonce.Luma{})
	requireAnswer(t, serve(rc.Wrap(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})), lumaProvider.event().Request("/")), 500, "handler_failed")
	assert.Contains(t, rc.log.String(), "w.WriteHeader(http.StatusNoContent)")
}

func TestAPanicAfterA200SendsNothingOfIt(t *testing.T) {
	w := serve(newRig(t, hookonce.Lumeo{}).Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Paid", "yes")
		_, _ = io.WriteString(w, "ok")
		panic("boom")
	})), lumeoProvider.event().Request("/"))
	requireAnswer(t, w, 500, "handler_failed")
	assert.Empty(t, w.Header().Get("X-Paid"))
}
