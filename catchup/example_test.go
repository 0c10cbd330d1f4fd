package catchup_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http/httptest"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/catchup"
	"github.com/hookonce/hookonce/internal/lumeustest"
)

func ExampleLumeus_Once() {
	rc, err := hookonce.NewReceiver(hookonce.Config{
		Name: "deposits", Scheme: hookonce.Lumeus{Network: "testnet"}, Secrets: []string{secret},
		Store: hookonce.NewMemoryStore(), Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	credit := hookonce.HandlerFunc(func(_ context.Context, d *hookonce.Delivery) error {
		fmt.Println("credited", d.ID)
		return nil
	})

	// This stands in for Lumeus. It knows of a deposit whose webhook never came.
	api := lumeustest.New("testnet")
	api.Add(lumeustest.Transfer("testnet", 1200, 0, payer, account, "native"))
	api.SetTip(2000)
	server := httptest.NewServer(api)
	defer server.Close()

	source := catchup.Lumeus{APIKey: api.Key(), Account: account, SinceLedger: 1000, URL: server.URL}
	fmt.Println(source.Once(context.Background(), rc, credit))
	fmt.Println(source.Once(context.Background(), rc, credit))
	// Output:
	// credited testnet:1200:0
	// 1 <nil>
	// 0 <nil>
}
