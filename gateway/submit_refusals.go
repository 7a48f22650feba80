package gateway

import (
	"errors"
	"fmt"
	"slices"

	"github.com/signal-spindle/spindle/store"
)

// invalidElement names the element of an array that the store found invalid, as in "followUps[3].after".
// It returns any other error as it is.
func invalidElement(array string, err error) error {
	request, ok := errors.AsType[*store.RequestError](err)
	refused, isInvalid := errors.AsType[*store.InvalidError](err)
	if !ok || !isInvalid {
		return err
	}
	return invalid(fmt.Sprintf("%s[%d].%s", array, request.Index, refused.Field), "%s", refused.Reason)
}

// refusedElement names the element of an array as every other refusal does.
func refusedElement(i int, req store.Request, why error) error {
	c, field := codeActiveTwin, "needsApproval"
	switch {
	case !errors.Is(why, store.ErrActiveTwin):
		c, field = codeKeyReused, "idempotencyKey"
	case len(req.After) > 0:
		field = "after"
	}
	field = fmt.Sprintf("[%d].%s", i, field)
	p := c.problem("%s: %v", field, why)
	p.Field = field
	return p
}

func hasRef(reqs []store.Request) bool {
	return slices.ContainsFunc(reqs, func(r store.Request) bool { return r.Ref != "" })
}

// refuseTheRest accounts for an array with refs, of which the refusal of one element has let none be stored.
func refuseTheRest(stored []store.Result, refused int) {
	why := fmt.Errorf("an array with refs is stored whole or not at all, and [%d] was refused", refused)
	for i := range stored {
		if stored[i].Refusal == nil {
			stored[i] = store.Result{Refusal: why}
		}
	}
}
