package proxy

import (
	"encoding/binary"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// A disguise is what a proxy changes in the messages that it carries.
type disguise struct {
	ahead  time.Duration
	mongos bool
}

// ShiftClock makes the server tell a time that is ahead of its own by d. What it stamps and compares is unchanged.
func (p *Proxy) ShiftClock(d time.Duration) { p.wear(disguise{ahead: d}) }

// PoseAsMongos makes a replica set look, to a store that opens it next, like the one shard behind a mongos
// whose clock is ahead by d. As through a real one, that clock is the one in hello, and is $$NOW in a write.
func (p *Proxy) PoseAsMongos(d time.Duration) { p.wear(disguise{ahead: d, mongos: true}) }

func (p *Proxy) wear(d disguise) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.disguise = d
}

// disguised returns a request or a reply as it is to be delivered.
func (p *Proxy) disguised(message []byte) []byte {
	p.mu.Lock()
	d := p.disguise
	p.mu.Unlock()
	rest := commandOf(message)
	if d == (disguise{}) || rest == nil {
		return message
	}
	size := binary.LittleEndian.Uint32(rest)
	var body bson.D
	if err := bson.Unmarshal(rest[:size], &body); err != nil || len(body) == 0 {
		return message
	}

	told := slices.IndexFunc(body, func(e bson.E) bool { return e.Key == "localTime" })
	switch {
	case told >= 0:
		body[told].Value = body[told].Value.(bson.DateTime).Time().Add(d.ahead)
		if d.mongos { // the driver goes by setName, and is not fooled
			body = append(body, bson.E{Key: "msg", Value: "isdbgrid"})
		}
	case d.mongos && (body[0].Key == "update" || body[0].Key == "findAndModify"):
		body = append(body, bson.E{Key: "runtimeConstants", Value: bson.M{"localNow": time.Now().Add(d.ahead), "clusterTime": bson.Timestamp{}}})
	default:
		return message
	}
	encoded, err := bson.Marshal(body)
	if err != nil {
		return message
	}
	message = slices.Concat(message[:len(message)-len(rest)], encoded, rest[size:])
	binary.LittleEndian.PutUint32(message, uint32(len(message)))
	return message
}
