// Package spincall carries the calls that a command makes, with "spindle spin", to the
// worker that runs it.
//
// A worker listens on a Unix socket, and gives each command [Variable], which holds the
// socket's address and a secret of that spin. A call is one connection:
//
//	command: the secret      worker: an empty Reply, or a refusal
//	command: a Request       worker: a Reply
//	command: an Ending       worker: a Reply      (only if the last Reply had Run set)
//	command: a Part          worker: a Reply      (for as long as the last Reply had Send set)
//
// So a step keeps its connection for as long as it runs, and the worker sees it die. A long
// answer comes as several replies, all but the last with More set.
//
// Each message is four bytes of length and then JSON. The two sides may be of different
// releases, since the worker can be any Go program: only add to the messages.
package spincall

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"time"
)

// Variable is the environment variable that leads a command to its spin.
const Variable = "SIGNAL_SPIN"

// A Verb says what a [Request] asks for.
type Verb string

// The verbs, and the fields of a [Request] that each one uses.
const (
	SetOutput      Verb = "set-output"      // JSON
	DropOutput     Verb = "drop-output"     // Text, which says why
	SaveCheckpoint Verb = "save-checkpoint" // JSON
	LoadCheckpoint Verb = "load-checkpoint"
	ReportProgress Verb = "report-progress" // Done, Total, and Text, which is the note
	Snooze         Verb = "snooze"          // Delay
	Throttle       Verb = "throttle"        // Delay
	Step           Verb = "step"            // Text, which is its name
	StepOnce       Verb = "step-once"       // the same
	AskStopping    Verb = "ask-stopping"
	PrintOutputs   Verb = "print-outputs" // those of the signal's dependencies
	PrintInputs    Verb = "print-inputs"
	FollowUp       Verb = "follow-up" // none: the parts have a Submission for each
)

// A Request begins a call.
type Request struct {
	Verb Verb `json:"verb"`
	// JSON is as the command gave it, so it may be any bytes.
	JSON  []byte        `json:"json,omitempty"`
	Text  string        `json:"text,omitempty"`
	Done  int64         `json:"done,omitempty"`
	Total int64         `json:"total,omitempty"`
	Delay time.Duration `json:"delay,omitempty"`
}

// A Reply is the worker's answer.
type Reply struct {
	// Error says why the call failed.
	Error string `json:"error,omitempty"`
	// Permanent says that no later spin could mend Error.
	Permanent bool `json:"permanent,omitempty"`
	// Warning is for the standard error of a call that succeeded.
	Warning string `json:"warning,omitempty"`
	// Stdout is what the call prints.
	Stdout []byte `json:"stdout,omitempty"`
	// Run asks the caller to run its step's command, and to send the Ending.
	Run bool `json:"run,omitempty"`
	// Stopping says that the spin or its worker is being stopped, which signals every process of the command.
	Stopping bool `json:"stopping,omitempty"`
	// More says that another reply follows unasked.
	More bool `json:"more,omitempty"`
	// Send asks the caller for its next Part.
	Send bool `json:"send,omitempty"`
}

// A Part is the next piece of data that may be too long for one message.
type Part struct {
	Data []byte `json:"data,omitempty"`
	// Last says that the data is whole, which tells its end from its sender's death.
	Last bool `json:"last,omitempty"`
}

// A Submission is one follow-up.
type Submission struct {
	// Place says where the command's author wrote it, such as "line 3".
	Place string `json:"place"`
	// Fields is the JSON of a submission, less the payload.
	Fields json.RawMessage `json:"fields"`
	// Payload is apart so that its bytes stay as they are.
	Payload []byte `json:"payload,omitempty"`
}

// An Ending is how a step's command ended.
type Ending struct {
	// Status is its exit status, as a shell would give it.
	Status int `json:"status"`
	// Interrupted says that it was killed, or told to stop.
	Interrupted bool `json:"interrupted,omitempty"`
	// Stdout is what it printed, up to [MaxDataBytes].
	Stdout []byte `json:"stdout,omitempty"`
}

const (
	// MaxDataBytes is the most that [Request.JSON] or a Stdout may hold.
	MaxDataBytes = 1<<20 + 1<<10
	// maxMessageBytes leaves room for base64.
	maxMessageBytes = 3 << 19
	// partBytes is the most that a Part holds, or a reply that has More.
	partBytes = 256 << 10
)

func send[M string | Request | Reply | Ending | Part](w io.Writer, message M) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	_, err = w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

func receive[M string | Reply](r io.Reader, limit uint32) (message M, err error) {
	size, err := readSize(r, limit)
	if err != nil {
		return message, err
	}
	return readBody[M](r, size)
}

func readSize(r io.Reader, limit uint32) (size uint32, err error) {
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return 0, err
	}
	if size > limit {
		return 0, fmt.Errorf("a message is %d bytes long; the limit is %d", size, limit)
	}
	return size, nil
}

func readBody[M string | Request | Reply | Ending | Part](r io.Reader, size uint32) (message M, err error) {
	body := make([]byte, size)
	if _, err := io.ReadFull(r, body); err != nil {
		return message, err
	}
	err = json.Unmarshal(body, &message)
	return message, err
}
