package inbox

import (
	"context"

	"github.com/riverqueue/river/riverdriver"
)

// This is how River tells its workers that a queue has new jobs.
const (
	insertTopic  = "river_insert"
	insertNotice = `{"queue": "` + queueName + `"}`
)

// wake makes this process's workers look for entries now. Other processes poll.
func (db *database) wake() {
	select {
	case db.woken <- struct{}{}:
	default:
	}
}

// A wakingDriver gives River notice of new jobs where it would otherwise wait for its next poll.
type wakingDriver[Tx any] struct {
	riverdriver.Driver[Tx]
	woken chan struct{}
}

func (wakingDriver[Tx]) SupportsListener() bool { return true }

func (d wakingDriver[Tx]) GetListener(*riverdriver.GetListenenerParams) riverdriver.Listener {
	return listener(d.woken)
}

// A listener has no connection, so most of what River asks of it is already so.
type listener chan struct{}

func (l listener) WaitForNotification(ctx context.Context) (*riverdriver.Notification, error) {
	select {
	case <-l:
		return &riverdriver.Notification{Topic: insertTopic, Payload: insertNotice}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (listener) Close(context.Context) error            { return nil }
func (listener) Connect(context.Context) error          { return nil }
func (listener) Listen(context.Context, string) error   { return nil }
func (listener) Unlisten(context.Context, string) error { return nil }
func (listener) Ping(context.Context) error             { return nil }
func (listener) Schema() string                         { return "" }
func (listener) SetAfterConnectExec(string)             {}
