package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// An agendaPeer is an Agenda process, with the settings that bear on a drain. It runs agenda/drain.js.
type agendaPeer struct {
	processEvery time.Duration
	lockLimit    int
	defaultIndex bool
}

func (p agendaPeer) drain(ctx context.Context, jobs int) (result, error) {
	db, err := startMongo(ctx)
	if err != nil {
		return result{}, err
	}
	defer db.close()

	order, err := json.Marshal(map[string]any{
		"uri": db.server.URI() + "&w=majority", "jobs": jobs, "slots": slots,
		"processEvery": p.processEvery.Milliseconds(), "lockLimit": p.lockLimit, "defaultIndex": p.defaultIndex,
	})
	if err != nil {
		return result{}, err
	}
	node := exec.CommandContext(ctx, "node", "agenda/drain.js", string(order))
	node.Stderr = os.Stderr
	output, err := node.Output()
	if err != nil {
		return result{}, fmt.Errorf("run agenda/drain.js: %w", err)
	}
	var answer struct {
		Rate              float64
		Versions, Indexes string
	}
	err = json.Unmarshal(output, &answer)
	return result{answer.Rate, fmt.Sprintf(`%s, on %s
  concurrency %d, lockLimit %d, processEvery %v; %s.
  Every write waits for a majority, with the journal: %t. A slot is held until its completion is stored.`,
		answer.Versions, db.about, slots, p.lockLimit, p.processEvery, answer.Indexes, db.majorityIsJournaled)}, err
}
