// Package hookonce receives webhooks from Lumeo, Luma and Lumeus. No forged
// request reaches your code, no acknowledged event is lost, and no duplicate is
// handled again.
//
// A [Receiver] serves one endpoint. It reads the body, checks the signature by the
// provider's [Scheme], claims the event in a [Store], runs your code, and marks
// the event done only if that succeeded. A failure at any point leaves the event
// open for the provider's retry.
//
// Your code is a [Router] of typed handlers, given to [Receiver.Handle], or any
// http.Handler, given to [Receiver.Wrap]. The topics and payload types are in
// event/lumeo, event/luma and event/lumeus.
//
// A handler can run again after a crash. Its writes to your own database happen
// exactly once if it calls CompleteTx from package store/sqlstore.
//
// To answer first and work later, put the [Delivery] on a job queue, and let the
// worker give it to [Router.HandleDelivery] or [Receiver.Process].
//
// Package hooktest signs requests for your tests. [Rules], [Request] and
// [CompleteClaim] matter only if you write a scheme or a store of your own.
package hookonce
