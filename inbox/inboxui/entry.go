package inboxui

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/hookonce/hookonce/inbox"
)

type details struct {
	inbox.Entry
	IsPaused bool
	ShowBody bool
	Body     string
	IsCut    bool
}

// entry shows one entry. body is "show" or "download" if its body is asked for.
func (v *visit) entry(body string) error {
	if body != "" && !v.Access.Bodies {
		return fault{http.StatusForbidden, "You may not see the bodies of events."}
	}
	for e, err := range v.in.List(v.r.Context(), inbox.Filter{Key: v.Search.filter.Key, NoBody: body == ""}) {
		if err != nil {
			return err
		}
		if body == "download" { // neither its name nor its type is the sender's, so no browser will run it
			v.w.Header().Set("Content-Type", "application/octet-stream")
			v.w.Header().Set("Content-Disposition", `attachment; filename="event-body.txt"`)
			_, _ = v.w.Write(e.Delivery.Body) // a browser that has gone needs no more
			return nil
		}
		d := details{Entry: e, ShowBody: body != ""}
		d.Body, d.IsCut = excerpt(e.Delivery.Body)
		if !e.NextAttemptAt.IsZero() {
			stats, err := v.in.Stats(v.r.Context())
			if err != nil {
				return err
			}
			d.IsPaused = slices.Contains(stats.Paused, "") || slices.Contains(stats.Paused, e.Delivery.Receiver)
		}
		return v.render(http.StatusOK, "entry", d)
	}
	return fault{http.StatusNotFound, "No entry has this key. It may have been deleted, or kept for its full time."}
}

const maxExcerpt = 64 << 10

// excerpt returns the start of a body, indented if it is JSON. json.Indent would
// not stop at a limit, and can make gigabytes of a body that is nested deeply.
func excerpt(body []byte) (text string, isCut bool) {
	var out bytes.Buffer
	isJSON, read := json.Valid(body), 0
	for depth, inString, escaped, previous := 0, false, false, byte(0); read < len(body) && out.Len() < maxExcerpt; read++ {
		b := body[read]
		if isJSON && !inString {
			if b <= ' ' {
				continue
			}
			opened, closing := previous == '{' || previous == '[', b == '}' || b == ']'
			if opened {
				depth++
			}
			if closing {
				depth--
			}
			if opened != closing || previous == ',' {
				out.WriteString("\n" + strings.Repeat("  ", depth))
			} else if previous == ':' {
				out.WriteByte(' ')
			}
			previous = b
		}
		inString, escaped = inString != (b == '"' && !escaped), b == '\\' && !escaped
		out.WriteByte(b)
	}
	return strings.ToValidUTF8(out.String(), "\ufffd"), read < len(body)
}
