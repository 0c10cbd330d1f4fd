// Package hookonce receives webhooks from Lumeo, Luma and Lumeus. No forged
// request reaches your code, no acknowledged event is lost, and no duplicate is
// handled again.
//
// A [Receiver] serves one endpoint. It reads the body, checks the signature by the
// provider's [Scheme], claims the event in a [Store], runs your code, and marks
// the event done only if that succeeded. Otherwise the provider's retry runs it
// again. Only tests, and Luma and Lumeus types that you have no handler for, are
// acknowledged without being handled.
//
// Your code is a [Router] of typed handlers, given to [Receiver.Handle], or any
// http.Handler, given to [Receiver.Wrap], which must write a 2xx to succeed.
// The topics and payload types are in
// event/lumeo, event/luma and event/lumeus.
//
// A crash can make a handler run twice. CompleteTx, in package store/sqlstore,
// lets only one of those runs commit to your database.
//
// To answer first and work later, put the [Delivery] on a job queue, and let the
// worker give it to [Worker.Process].
//
// Package hooktest signs requests for your tests. [Rules], [Request] and
// [CompleteClaim] matter only if you write a scheme or a store of your own.
package hookonce
