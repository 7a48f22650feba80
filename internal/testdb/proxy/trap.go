package proxy

import "slices"

// A Trap stops one message on its way. Request and Reply are given a BSON
// document followed by the documents sent with it, and must not call the proxy.
type Trap struct {
	// Request picks the command.
	Request func(command []byte) bool
	// Reply, if set, lets the command through and picks among its replies. Without
	// it, the command itself is stopped.
	Reply func(reply []byte) bool
	// Spring is called once, and the message waits for it. If it returns false,
	// the connection is closed in place of the message.
	Spring func(command []byte) (deliver bool)
}

type setTrap struct {
	Trap
	// busy says that it has sprung, or awaits a reply.
	busy bool
}

// A catch is a command that a trap has picked.
type catch struct {
	*setTrap
	command []byte
}

// Set sets a trap. Once it is removed it picks no more commands.
func (p *Proxy) Set(trap Trap) (remove func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	set := &setTrap{Trap: trap}
	p.traps = append(p.traps, set)
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.traps = slices.DeleteFunc(p.traps, func(t *setTrap) bool { return t == set })
	}
}

// DropReply lets the next request that matches reach the server, and closes the
// connection in place of its reply. The channel is closed when that has happened.
// Each call loses one reply, and the driver retries many commands once by itself.
func (p *Proxy) DropReply(match func(command []byte) bool) <-chan struct{} {
	dropped := make(chan struct{})
	p.Set(Trap{
		Request: match,
		Reply:   func([]byte) bool { return true },
		Spring: func([]byte) bool {
			close(dropped)
			return false
		},
	})
	return dropped
}

// Refuse makes the server refuse the next request that matches, with an error that the driver does not retry.
func (p *Proxy) Refuse(match func(command []byte) bool) {
	p.Set(Trap{Request: match, Spring: func(command []byte) bool {
		command[nameOffset] = '_' // there is no such command
		return true
	}})
}

// RefuseAll is [Proxy.Refuse] for every request that matches, until it is removed.
func (p *Proxy) RefuseAll(match func(command []byte) bool) (remove func()) {
	return p.Set(Trap{Request: func(command []byte) bool {
		if match(command) {
			command[nameOffset] = '_'
		}
		return false // so that it never springs, and sees the next one too
	}})
}

// catch returns the first trap that picks request, if any.
func (p *Proxy) catch(request []byte) *catch {
	command := commandOf(request)
	if command == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, t := range p.traps {
		if !t.busy && t.Request(command) {
			t.busy = true
			return &catch{t, command}
		}
	}
	return nil
}

// reset lets a trap that did not spring pick another command.
func (p *Proxy) reset(c *catch) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.busy = false
}
