package ledger

import "context"

// The labels by which a signal is known as a part of a batch, whether or not its submitter heard of it.
const (
	FlowLabel = "flow"
	PartLabel = "part"
)

// An Input is what a spin was told of one of its dependencies.
type Input struct {
	Signal string
	Output Mark `json:",omitzero"`
}

// A Sequel is a follow-up, spelled as a submission is. It goes to its parent's queue.
type Sequel struct {
	Ref     string            `json:"ref"`
	After   []string          `json:"after,omitempty"`
	Labels  map[string]string `json:"labels"`
	Payload Script            `json:"payload"`
}

// FollowUpsOf returns those that the act at adds: one that comes after the spin's own signal, and one after that.
// They are the flow that at names, so each says which spin added it.
func FollowUpsOf(at Mark) []Sequel {
	sequel := func(ref, after string) Sequel {
		return Sequel{ref, []string{after}, map[string]string{FlowLabel: at.Text(), PartLabel: ref}, Script{Plan: []Act{{Do: Inputs}, {Do: Output}}}}
	}
	return []Sequel{sequel("first", at.Signal), sequel("second", "first")}
}

func (l Ledger) readInputs(ctx context.Context, keeper Keeper, at Mark) error {
	inputs, err := keeper.Inputs(ctx)
	if err != nil {
		return err
	}
	return l.record(Event{At: at, What: InputsRead, Inputs: inputs})
}

func (l Ledger) followUp(ctx context.Context, keeper Keeper, at Mark) error {
	if err := keeper.FollowUp(ctx, FollowUpsOf(at)); err != nil {
		return err
	}
	return l.record(Event{At: at, What: FollowedUp})
}
