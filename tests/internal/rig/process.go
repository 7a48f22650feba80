package rig

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/signal-spindle/spindle/internal/procgroup"
)

// Settings are SPINDLE_ variables without that prefix, such as "HEARTBEAT=1s".
// A later one beats an earlier.
type Settings []string

// With returns s and more.
func (s Settings) With(more ...string) Settings { return slices.Concat(s, more) }

// Environment returns this process's environment, with s for all its SPINDLE_ variables.
func (s Settings) Environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "SPINDLE_") })
	for _, setting := range s {
		env = append(env, "SPINDLE_"+setting)
	}
	return env
}

// A Process is a running program, killed when the test ends.
type Process struct {
	Name string
	// URL is where it serves HTTP, if it does.
	URL string

	t       testing.TB
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// Start starts a program. If the test fails, it shows the end of the program's log.
func Start(t testing.TB, name string, settings Settings, program string, args ...string) *Process {
	t.Helper()
	p := &Process{Name: name, t: t, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	p.logPath = filepath.Join(t.TempDir(), "log")
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(t, err)
	defer log.Close()
	p.cmd.Env, p.cmd.Stdout, p.cmd.Stderr = settings.With("LOG_FORMAT=json").Environment(), log, log
	group, err := procgroup.Start(p.cmd)
	require.NoError(t, err)
	go func() {
		defer close(p.exited)
		_ = p.cmd.Wait() // the outcome is in ProcessState
		group.Kill()
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("the end of %s's log:\n%s", name, p.tail())
		}
	})
	return p
}

// Serve starts a spindle command with its HTTP side on a free port, and waits until it is ready.
func Serve(t testing.TB, name string, settings Settings, command string, args ...string) *Process {
	t.Helper()
	return ServeWith(t, []string{Program(t, "spindle")}, name, settings, command, args...)
}

// ServeWith is Serve with another way to run spindle: a program, and its first arguments.
func ServeWith(t testing.TB, spindle []string, name string, settings Settings, command string, args ...string) *Process {
	t.Helper()
	addr, variable := Loopback(FreePort(t)), "METRICS_LISTEN="
	if command == "gateway" {
		variable = "LISTEN="
	}
	p := Start(t, name, settings.With(variable+addr), spindle[0], slices.Concat(spindle[1:], []string{command}, args)...)
	p.URL = "http://" + addr
	p.Await("to be ready", func() bool { return p.Status("/readyz") == http.StatusOK })
	return p
}

// Await waits for a condition, and ends the test if the process exits first.
func (p *Process) Await(what string, condition func() bool) {
	p.t.Helper()
	Until(p.t, p.Name+" "+what, func() bool {
		require.False(p.t, p.Exited(), "%s has exited", p.Name)
		return condition()
	})
}

// Signal sends sig to the process alone, and not to its children.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill sends SIGKILL, and waits for the end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Wait returns the exit status.
func (p *Process) Wait() int {
	p.t.Helper()
	Until(p.t, p.Name+" to exit", p.Exited)
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and returns the exit status.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

var client = http.Client{Timeout: 10 * time.Second}

func (p *Process) get(path string) (status int, body []byte) {
	response, err := client.Get(p.URL + path)
	if err != nil {
		return 0, nil
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err != nil {
		return 0, nil
	}
	return response.StatusCode, body
}

// Status returns the status of a GET, or 0 if there is no answer.
func (p *Process) Status(path string) int {
	status, _ := p.get(path)
	return status
}

// Body returns the answer to a GET, or "" if there is none.
func (p *Process) Body(path string) string {
	_, body := p.get(path)
	return string(body)
}

// Pid returns the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Metric adds up the samples of a metric.
func (p *Process) Metric(name string) (sum float64) {
	p.t.Helper()
	status, body := p.get("/metrics")
	require.Equal(p.t, http.StatusOK, status, "scrape %s", p.Name)
	for line := range strings.Lines(string(body)) {
		if strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			require.NoError(p.t, err)
			sum += value
		}
	}
	return sum
}

// A LogLine is one line of a Spindle log. A line that is not JSON is all Message.
type LogLine struct {
	Level, Message, Signal string
	Fence                  int64
}

// Log returns what the process has logged so far.
func (p *Process) Log() (lines []LogLine) {
	p.t.Helper()
	text, err := os.ReadFile(p.logPath)
	require.NoError(p.t, err)
	for raw := range bytes.Lines(text) {
		var line LogLine
		if json.Unmarshal(raw, &line) != nil {
			line = LogLine{Message: string(raw)}
		}
		lines = append(lines, line)
	}
	return lines
}

// Logged reports whether the process has logged this message.
func (p *Process) Logged(message string) bool {
	return slices.ContainsFunc(p.Log(), func(line LogLine) bool { return line.Message == message })
}

func (p *Process) tail() string {
	const most = 8
	text, _ := os.ReadFile(p.logPath)
	lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(text))), func(line string) bool {
		return strings.Contains(line, `"message":"spin `)
	})
	return strings.Join(lines[max(0, len(lines)-most):], "")
}
