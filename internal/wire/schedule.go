package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/signal-spindle/spindle/internal/text"
	"github.com/signal-spindle/spindle/store"
)

// A Submission is a request that is written as the JSON which [Decode] reads.
type Submission store.Request

// MarshalJSON implements [json.Marshaler]. It leaves out the fields that are not set.
func (s Submission) MarshalJSON() ([]byte, error) {
	object := bytes.NewBufferString("{")
	encoder := json.NewEncoder(object)
	encoder.SetEscapeHTML(false)
	for _, f := range RequestFields {
		value := f.in((*store.Request)(&s))
		if reflect.ValueOf(value).Elem().IsZero() {
			continue
		}
		if object.Len() > 1 {
			object.WriteByte(',')
		}
		object.WriteString(`"` + f.Name + `":`)
		var err error
		switch value := value.(type) {
		case *Duration:
			err = encoder.Encode(store.Duration(*value))
		case *Time:
			err = encoder.Encode(time.Time(*value))
		case *JSON:
			err = encoder.Encode(json.RawMessage(*value))
		default:
			err = encoder.Encode(value)
		}
		if err != nil {
			return nil, err
		}
	}
	return append(object.Bytes(), '}'), nil
}

// UnmarshalJSON implements [json.Unmarshaler], with [Decode].
func (s *Submission) UnmarshalJSON(record []byte) error {
	req, err := Decode(record, store.Request{})
	*s = Submission(req)
	return err
}

// A ScheduleSetting is what a user says of a schedule, but for its name.
type ScheduleSetting struct {
	Cron    string         `json:"cron,omitempty" doc:"Five fields, or six with the seconds first, or a form such as @daily. Give this or every."`
	Every   store.Duration `json:"every,omitempty" doc:"The time between ticks, in whole seconds, such as \"15m\"."`
	Zone    string         `json:"zone,omitempty" doc:"The IANA time zone of cron. The default is UTC."`
	Missed  string         `json:"missed,omitempty" enum:"once,all,skip" doc:"What becomes of ticks that were missed. The default is once."`
	Overlap string         `json:"overlap,omitempty" enum:"skip,allow" doc:"What becomes of a tick while the last one's signal is unfinished. The default is skip."`
	Request Submission     `json:"request,omitzero" required:"false" doc:"What each tick submits. It cannot have a fingerprint, a fixed time, a key, a trace, a ref or dependencies."`
}

func (s ScheduleSetting) schedule(name string) store.Schedule {
	return store.Schedule{
		Name: name, Cron: s.Cron, Every: time.Duration(s.Every), Zone: s.Zone,
		Missed: store.MissedPolicy(s.Missed), Overlap: store.OverlapPolicy(s.Overlap), Request: store.Request(s.Request),
	}
}

// DecodeSchedule reads a [ScheduleSetting] into a valid schedule.
func DecodeSchedule(name string, body []byte) (store.Schedule, error) {
	var setting ScheduleSetting
	var request json.RawMessage
	fields := reflect.ValueOf(&setting).Elem()
	names := namesOf(fields.Type())
	err := readObject(body, "body", names, func(i int, value json.RawMessage) string {
		switch {
		case string(value) == "null":
		case names[i] == "request":
			request = value
		default:
			return decodeField(fields.Field(i), value)
		}
		return ""
	})
	if err != nil {
		return store.Schedule{}, err
	}
	if request != nil {
		if err := setting.Request.UnmarshalJSON(request); err != nil {
			return store.Schedule{}, insideRequest(err, func(string) bool { return true })
		}
	}
	schedule := setting.schedule(name)
	return schedule, insideRequest(schedule.Validate(), func(field string) bool { return slices.Contains(requestNames, field) })
}

// insideRequest gives a refused field its path, such as "request.queue", if it is one of the request's.
func insideRequest(err error, isInside func(field string) bool) error {
	bad, ok := errors.AsType[*store.InvalidError](err)
	if !ok || !isInside(bad.Field) {
		return err
	}
	return invalid("request"+showIf(bad.Field != "submission", "."+bad.Field), "%s", bad.Reason)
}

// A Schedule is a [store.ScheduleStatus] as JSON has it.
type Schedule struct {
	Name string `json:"name"`
	ScheduleSetting
	Paused      bool      `json:"paused"`
	NextAt      time.Time `json:"nextAt,omitzero" required:"false" doc:"The next tick, unless it is paused."`
	LastAt      time.Time `json:"lastAt,omitzero" required:"false" doc:"When it made lastSignal: the tick, or the time of a run by hand."`
	LastSignal  string    `json:"lastSignal,omitempty" doc:"The id of the last signal that it made."`
	Fired       int64     `json:"fired" doc:"How many ticks have made a signal."`
	MissedTicks int64     `json:"missedTicks" doc:"How many made none because they were missed."`
	Overlapped  int64     `json:"overlapped" doc:"How many made none because the last signal was unfinished."`
	Backlog     int64     `json:"backlog" doc:"How many missed ticks wait their turn, where missed is all."`
	Trouble     string    `json:"trouble,omitempty" doc:"Why it could not fire at the last try. It is tried again."`
}

// ScheduleOf returns the JSON form of s.
func ScheduleOf(s store.ScheduleStatus) Schedule {
	return Schedule{
		Name: s.Name,
		ScheduleSetting: ScheduleSetting{
			Cron: s.Cron, Every: store.Duration(s.Every), Zone: s.Zone,
			Missed: string(s.Missed), Overlap: string(s.Overlap), Request: Submission(s.Request),
		},
		Paused: s.Paused, NextAt: s.NextAt, LastAt: s.LastAt, LastSignal: s.LastSignal,
		Fired: s.Fired, MissedTicks: s.MissedTicks, Overlapped: s.Overlapped, Backlog: s.Backlog, Trouble: s.Trouble,
	}
}

// A ScheduleRemoval is the answer when a schedule is removed.
type ScheduleRemoval struct {
	Name string `json:"name" doc:"The schedule that was removed."`
}

// Recurrence says when a schedule ticks, such as "every 5m" or "30 2 * * * in Europe/Paris".
func Recurrence(s store.Schedule) string {
	if s.Cron == "" {
		return "every " + text.Duration(s.Every)
	}
	return s.Cron + showIf(s.Zone != "", " in "+s.Zone)
}
