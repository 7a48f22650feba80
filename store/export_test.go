package store

// OpenWith is Open with more options for the store's own client. A test can then
// watch the commands of the production path, which Config.Client would change.
var OpenWith = open
