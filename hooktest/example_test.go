package hooktest_test

import (
	"fmt"
	"log"

	"github.com/hookonce/hookonce"
	"github.com/hookonce/hookonce/event/luma"
	"github.com/hookonce/hookonce/hooktest"
)

func ExampleNewDelivery() {
	d := hooktest.NewDelivery(hookonce.Luma{}, hooktest.Sample(hookonce.Luma{}, luma.TicketRegistered))
	e, err := luma.TicketRegistered.Decode(d)
	fmt.Println(e.Data.UserName, e.Data.EventTicket.ID, err)
	// Output: Inês Okafor tkt-A9eUq4Xm <nil>
}

func ExampleExplain() {
	h, body, err := hooktest.NewEvent(hookonce.Luma{}, hooktest.Secret, []byte(`{"type":"event.created","data":{}}`)).Sign()
	if err != nil {
		log.Fatal(err)
	}
	body = append(body, '\n') // as an editor saves it
	fmt.Println(hooktest.Explain(hookonce.Luma{}, []string{hooktest.Secret}, h, body))
	// Output: The body gained a final newline after it was signed: verify the bytes as they arrived.
}
