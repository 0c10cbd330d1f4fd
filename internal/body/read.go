package body

import (
	"cmp"
	"io"
	"net/http"
)

const (
	// small is the largest body that needs no share of the budget.
	small = 64 << 10
	// chunkedStart is the first buffer of a body that has no Content-Length.
	chunkedStart = 4 << 10
	// Large buffers grow by this factor up to the limit, so that all of them together take 1.25 times the limit.
	growth = 5
)

// A Hold is one request's use of a [Budget].
type Hold struct {
	budget *Budget
	share  *share // nil while the body is small
}

// Hold returns a hold on nothing yet. The caller must release it.
func (b *Budget) Hold() Hold { return Hold{budget: b} }

// Release gives the body's bytes back to the budget. It may be called again.
func (h *Hold) Release() {
	if h.share != nil {
		h.budget.release(h.share)
		h.share = nil
	}
}

// Read returns r's body. The error is an [*http.MaxBytesError] if the body is longer
// than the limit, and [ErrOverBudget] if there is no room for it now.
func (h *Hold) Read(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	limit := h.budget.maxBody
	if r.ContentLength > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	if r.Body == nil {
		return nil, nil
	}
	source := http.MaxBytesReader(w, r.Body, limit)
	// Each buffer has one byte spare, in which to find the end of the body.
	body := make([]byte, 0, min(cmp.Or(max(r.ContentLength, 0), chunkedStart), small)+1)
	for len(body) <= small {
		if len(body) == cap(body) {
			body = append(make([]byte, 0, small+1), body...)
		}
		n, err := source.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		if err == io.EOF {
			return body, nil
		}
		if err != nil {
			return nil, err
		}
	}
	return h.readLarge(source, body, r.ContentLength)
}

// readLarge reads through the buffer that holds the body's start. A sender that stalls
// then blocks a read into that small buffer only, and the budget can take the large one away.
func (h *Hold) readLarge(source io.Reader, chunk []byte, announced int64) ([]byte, error) {
	h.share = h.budget.join()
	for err := error(nil); ; {
		if !h.budget.add(h.share, chunk, announced) {
			return nil, ErrOverBudget
		}
		if err == io.EOF { //nolint:errorlint // a Reader never wraps it
			return h.budget.finish(h.share)
		}
		if err != nil {
			return nil, err
		}
		var n int
		n, err = source.Read(chunk[:cap(chunk)])
		chunk = chunk[:n]
	}
}

// nextSize returns the size of a large buffer that has room for need bytes.
func nextSize(need, announced, limit int64) int64 {
	size := announced
	if need > announced {
		size = limit
	}
	for size/growth >= need {
		size /= growth
	}
	return size
}
