// Package store keeps signals, Spindle's units of work, in MongoDB. Every rule
// about them is here, so Go programs, the command line and HTTP behave alike.
//
// Producers need [Open] and [Store.Submit], and perhaps a [Kind] and [Store.Await]; to run the work, see package worker.
// Operators have [Store.Get], [Store.List], [Store.Stats] and [Store.Act], for
// which [Store.Retry], [Store.Cancel] and [Store.Pause] are short. [Store.Claim] and the methods that take a
// [Claim] are the protocol beneath a worker, for those who write their own.
// [Store.SetLimits], [Store.SetSchedule], [Request.After] and [Store.Approve] decide when work may start.
//
// # What is guaranteed
//
// A signal that Submit accepted is stored on a majority, and stays until it
// ends. At most one claim on it is valid at a time, and every write made under a
// claim checks that inside the write, so a former owner changes nothing.
//
// # What is not
//
// The store cannot stop a former owner from acting on the world: see
// [Signal.Fence] and [Request.AtMostOnce]. And an error from the database does
// not prove that a write failed. Whatever takes a Claim is safe to repeat, and a
// submission is if it has an idempotency key, or is part of a [Batch].
package store
