// Command inbox answers webhooks at once and handles them afterwards, on River.
// Its settings come from the environment; docs/background-work.md lists them.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/hookonce/hookonce"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func run(ctx context.Context) error {
	in, err := openInbox(ctx, cmp.Or(env("DATABASE_URL"), "inbox.db"))
	if err != nil {
		return err
	}
	defer in.db.Close()
	shop{in, env("DEPOSIT_ACCOUNT"), env("DEPOSIT_ASSET")}.register()
	mux, err := routes(in, env)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", cmp.Or(env("ADDR"), "localhost:8080"))
	if err != nil {
		return err
	}
	if err := in.jobs.Start(context.WithoutCancel(ctx)); err != nil {
		return err
	}

	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	slog.Info("listening", "addr", listener.Addr())
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	// Requests finish first, then running jobs. Queued jobs wait for the next start.
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), in.jobs.Stop(grace))
}

// checkLumeusSettings refuses values under which no deposit would ever be credited.
func checkLumeusSettings(env func(string) string) error {
	for _, s := range []struct{ name, pattern, form string }{
		{"LUMEUS_NETWORK", `.+`, "testnet or mainnet"},
		{"DEPOSIT_ACCOUNT", `[GC][A-Z2-7]{55}|M[A-Z2-7]{68}`, "a Stellar address, in capitals"},
		{"DEPOSIT_ASSET", `native|[A-Za-z0-9]{1,12}:G[A-Z2-7]{55}|C[A-Z2-7]{55}`, "native, CODE:ISSUER or a contract address"},
	} {
		if !regexp.MustCompile(`^(` + s.pattern + `)$`).MatchString(env(s.name)) {
			return fmt.Errorf("%s must be %s, not %q", s.name, s.form, env(s.name))
		}
	}
	return nil
}

// routes serves each provider that has a secret.
func routes(in *inbox, env func(string) string) (*http.ServeMux, error) {
	if env("LUMEUS_WEBHOOK_SECRET") != "" {
		if err := checkLumeusSettings(env); err != nil {
			return nil, err
		}
	}
	mux, served := http.NewServeMux(), false
	for name, scheme := range map[string]hookonce.Scheme{
		"lumeo": hookonce.Lumeo{}, "luma": hookonce.Luma{}, "lumeus": hookonce.Lumeus{Network: env("LUMEUS_NETWORK")},
	} {
		secret := env(strings.ToUpper(name) + "_WEBHOOK_SECRET")
		if secret == "" {
			continue
		}
		rc, err := hookonce.NewReceiver(hookonce.Config{Name: "inbox", Scheme: scheme, Secrets: []string{secret}, Store: in.store})
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		mux.Handle("/webhooks/"+name, rc.Handle(in))
		served = true
	}
	if !served {
		return nil, errors.New("set LUMEO_WEBHOOK_SECRET, LUMA_WEBHOOK_SECRET or LUMEUS_WEBHOOK_SECRET")
	}
	return mux, nil
}
