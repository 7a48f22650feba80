// Package settings turns SPINDLE_* variables and flags into the libraries'
// configs, and words every refusal in the names that the user wrote.
package settings

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/caarlos0/env/v11"
)

// Prefix begins the name of every variable.
const Prefix = "SPINDLE_"

// Settings has a field for each variable. A field is named as in the library
// config that it feeds, which is how a library's refusal finds its variable.
type Settings struct {
	URI         string        `env:"MONGO_URI" envDefault:"mongodb://127.0.0.1:27470/?directConnection=true"`
	Database    string        `env:"DATABASE"`
	AutoMigrate bool          `env:"AUTO_MIGRATE" envDefault:"true"`
	OpTimeout   time.Duration `env:"OP_TIMEOUT" envDefault:"10s"`

	Heartbeat    time.Duration `env:"HEARTBEAT" envDefault:"30s"`
	ReclaimAfter time.Duration `env:"RECLAIM_AFTER" envDefault:"3m"`
	AckTimeout   time.Duration `env:"ACK_TIMEOUT" envDefault:"1m"`

	SweepEvery   time.Duration `env:"SWEEP_EVERY" envDefault:"5s"`
	LeaderLease  time.Duration `env:"LEADER_LEASE" envDefault:"30s"`
	ReclaimAlert float64       `env:"RECLAIM_ALERT" envDefault:"0.05" zero:"allowed"`
	RateWindow   time.Duration `env:"RATE_WINDOW" envDefault:"5m"`

	Concurrency int           `env:"CONCURRENCY" envDefault:"8"`
	ClaimBatch  int           `env:"CLAIM_BATCH" envDefault:"256"`
	PollEvery   time.Duration `env:"POLL_EVERY" envDefault:"1s"`
	MaxRun      time.Duration `env:"MAX_RUN" envDefault:"1h"`
	Drain       time.Duration `env:"DRAIN" envDefault:"30s" zero:"allowed"`

	RetryBase       time.Duration `env:"RETRY_BASE" envDefault:"1s"`
	RetryMax        time.Duration `env:"RETRY_MAX" envDefault:"10m"`
	BlockAfter      int           `env:"BLOCK_AFTER" envDefault:"3"`
	BlockFor        time.Duration `env:"BLOCK_FOR" envDefault:"1h"`
	StormThreshold  int           `env:"STORM_THRESHOLD" envDefault:"5"`
	StormQuiet      time.Duration `env:"STORM_QUIET" envDefault:"60s"`
	Retention       time.Duration `env:"RETENTION" envDefault:"24h"`
	FailedRetention time.Duration `env:"FAILED_RETENTION" envDefault:"168h"`

	Listen        string `env:"LISTEN" envDefault:"127.0.0.1:9470"`
	Token         string `env:"TOKEN"`
	MetricsListen string `env:"METRICS_LISTEN"`

	LogLevel  string `env:"LOG_LEVEL" envDefault:"info"`
	LogFormat string `env:"LOG_FORMAT"`

	// Unknown lists the SPINDLE_* variables that are none of the above.
	Unknown []string

	values map[string]string // what was given, by variable
	flags  map[string]string // the flag that gave it, if one did
}

// A Flag stands in for a variable, and beats it.
type Flag struct{ Name, Variable, Value string }

// A Variable describes one setting.
type Variable struct {
	Name    string // with Prefix
	Default string

	field reflect.StructField
}

// Variables lists every setting.
func Variables() []Variable {
	var all []Variable
	for field := range reflect.TypeFor[Settings]().Fields() {
		if name := field.Tag.Get("env"); name != "" {
			all = append(all, Variable{Name: Prefix + name, Default: field.Tag.Get("envDefault"), field: field})
		}
	}
	return all
}

// Load reads environ, in the form of os.Environ, and then flags. An empty
// variable counts as unset. Load checks each value alone; the methods that make
// a config check those that must agree. Every error is an [*Error].
func Load(environ []string, flags ...Flag) (*Settings, error) {
	s := &Settings{values: env.ToMap(environ), flags: map[string]string{}}
	maps.DeleteFunc(s.values, func(name, value string) bool { return !strings.HasPrefix(name, Prefix) || value == "" })
	for _, flag := range flags {
		s.values[flag.Variable], s.flags[flag.Variable] = flag.Value, flag.Name
	}
	for _, name := range slices.Sorted(maps.Keys(s.values)) {
		known := slices.ContainsFunc(Variables(), func(v Variable) bool { return v.Name == name })
		if !known && !strings.HasPrefix(name, Prefix+"TEST_") {
			s.Unknown = append(s.Unknown, name)
		}
	}

	err := env.ParseWithOptions(s, env.Options{Prefix: Prefix, Environment: s.values})
	if bad, ok := errors.AsType[env.ParseError](err); ok {
		v, _ := variableOf(bad.Name)
		return nil, s.refuse(bad.Name, "must be %s, not %q", describe(bad.Type), s.values[v.Name])
	} else if err != nil {
		return nil, &Error{err.Error()}
	}
	for _, check := range []func() error{s.checkSigns, s.checkLog, s.checkMetricsListen} {
		if err := check(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// Given reports whether a variable, or its flag, was set.
func (s *Settings) Given(variable string) bool { return s.values[variable] != "" }

func describe(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[time.Duration]():
		return "a duration with a unit of ms, s, m or h, such as 30s"
	case reflect.TypeFor[bool]():
		return "true or false"
	case reflect.TypeFor[float64]():
		return "a ratio, such as 0.05 for 5%"
	}
	return "a whole number"
}

// checkSigns keeps a zero from reaching a library, which would take it for the default.
func (s *Settings) checkSigns() error {
	for _, v := range Variables() {
		value := reflect.ValueOf(s).Elem().FieldByIndex(v.field.Index)
		if !value.CanInt() {
			continue
		}
		switch zeroAllowed := v.field.Tag.Get("zero") != ""; {
		case zeroAllowed && value.Int() < 0:
			return s.refuse(v.field.Name, "must be zero or more, not %s", s.values[v.Name])
		case !zeroAllowed && value.Int() <= 0:
			return s.refuse(v.field.Name, "must be above zero, not %s; leave it unset for the default of %s", s.values[v.Name], v.Default)
		}
	}
	return nil
}

func variableOf(field string) (Variable, bool) {
	for _, v := range Variables() {
		if v.field.Name == field {
			return v, true
		}
	}
	return Variable{}, false
}

func (s *Settings) refuse(field, format string, args ...any) error {
	return &Error{s.label(field) + " " + fmt.Sprintf(format, args...)}
}
