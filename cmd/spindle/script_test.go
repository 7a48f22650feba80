package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"golang.org/x/text/encoding/unicode"

	"github.com/signal-spindle/spindle/cmd/spindle/internal/monitor"
	"github.com/signal-spindle/spindle/internal/schema"
	"github.com/signal-spindle/spindle/internal/testdb"
)

// A script is the state behind the commands that one test script may use.
type script struct {
	t         *testing.T
	database  string
	processes map[string]*process
	link      *testdb.Link
}

type process struct {
	cmd   *exec.Cmd
	stdin io.WriteCloser
	done  chan struct{}
}

func (s *script) commands() map[string]func(*testscript.TestScript, bool, []string) {
	commands := map[string]func(*testscript.TestScript, bool, []string){}
	for name, run := range map[string]func(*testscript.TestScript, []string){
		"exits": exits, "eventually": eventually, "await": await, "capture": capture, "get": get,
		"start": s.start, "feed": s.feed, "signal": s.signal, "ends": s.ends,
		"repeat": repeat, "powershell": powershell, "closed": closed, "shutdown": shutdown,
		"damage": s.damage, "link": s.openLink, "unlink": s.closeLink,
	} {
		commands[name] = func(ts *testscript.TestScript, negated bool, args []string) {
			if negated {
				ts.Fatalf("%s cannot be negated", name)
			}
			run(ts, args)
		}
	}
	return commands
}

func poll(ts *testscript.TestScript, what string, happened func() bool) {
	for deadline := time.Now().Add(90 * time.Second); !happened(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting for %s", what)
		}
	}
}

func pattern(text string) *regexp.Regexp { return regexp.MustCompile("(?m)" + text) }

// exits STATUS PROGRAM ARG...: runs the program, which must exit with that status.
func exits(ts *testscript.TestScript, args []string) {
	status, err := 0, ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		status, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if strconv.Itoa(status) != args[0] {
		ts.Fatalf("exit status %d", status)
	}
}

// eventually PATTERN PROGRAM ARG...: runs the program until its output matches.
func eventually(ts *testscript.TestScript, args []string) {
	poll(ts, args[0], func() bool {
		return ts.Exec(args[1], args[2:]...) == nil && pattern(args[0]).MatchString(ts.ReadFile("stdout"))
	})
}

// await PATTERN FILE: waits until the file exists and matches.
func await(ts *testscript.TestScript, args []string) {
	poll(ts, args[0], func() bool {
		text, _ := os.ReadFile(ts.MkAbs(args[1]))
		return pattern(args[0]).Match(text)
	})
}

// capture VARIABLE PATTERN FILE: sets the variable to the pattern's first group.
func capture(ts *testscript.TestScript, args []string) {
	match := pattern(args[1]).FindStringSubmatch(ts.ReadFile(args[2]))
	if match == nil {
		ts.Fatalf("no match in %s", args[2])
	}
	ts.Setenv(args[0], match[1])
}

// get URL: fetches a page into stdout.
func get(ts *testscript.TestScript, args []string) {
	body, err := monitor.Get(context.Background(), args[0])
	ts.Check(err)
	_, _ = ts.Stdout().Write(body)
}

// start NAME PROGRAM ARG...: starts a process, whose output goes to NAME.out and NAME.err.
func (s *script) start(ts *testscript.TestScript, args []string) {
	// The script's environment is not exposed, so ask a child for it.
	ts.Check(ts.Exec("env"))
	cmd := exec.Command(args[1], args[2:]...)
	cmd.Dir, cmd.Env = ts.MkAbs("."), strings.Split(strings.TrimSpace(ts.ReadFile("stdout")), "\n")
	for suffix, output := range map[string]*io.Writer{".out": &cmd.Stdout, ".err": &cmd.Stderr} {
		file, err := os.Create(ts.MkAbs(args[0] + suffix))
		ts.Check(err)
		defer file.Close()
		*output = file
	}
	stdin, err := cmd.StdinPipe()
	ts.Check(err)
	ts.Check(cmd.Start())
	p := &process{cmd: cmd, stdin: stdin, done: make(chan struct{})}
	s.processes[args[0]] = p
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
	}()
	ts.Defer(func() {
		_ = cmd.Process.Kill()
		<-p.done
		s.t.Logf("%s:\n%s%s", args[0], ts.ReadFile(args[0]+".out"), ts.ReadFile(args[0]+".err"))
	})
}

// feed NAME LINE: writes a line to a process's input.
func (s *script) feed(ts *testscript.TestScript, args []string) {
	_, err := fmt.Fprintln(s.processes[args[0]].stdin, args[1])
	ts.Check(err)
}

// signal NAME INT|TERM|KILL
func (s *script) signal(ts *testscript.TestScript, args []string) {
	signals := map[string]syscall.Signal{"INT": syscall.SIGINT, "TERM": syscall.SIGTERM, "KILL": syscall.SIGKILL}
	ts.Check(s.processes[args[0]].cmd.Process.Signal(signals[args[1]]))
}

// ends NAME STATUS: waits for a process, which must exit with that status.
func (s *script) ends(ts *testscript.TestScript, args []string) {
	p := s.processes[args[0]]
	select {
	case <-p.done:
	case <-time.After(90 * time.Second):
		ts.Fatalf("%s is still running", args[0])
	}
	if strconv.Itoa(p.cmd.ProcessState.ExitCode()) != args[1] {
		ts.Fatalf("%s ended with %v", args[0], p.cmd.ProcessState)
	}
}

// repeat N LINE FILE: writes a file of N lines, with each line's number for #.
func repeat(ts *testscript.TestScript, args []string) {
	n, err := strconv.Atoi(args[0])
	ts.Check(err)
	var b strings.Builder
	for i := range n {
		b.WriteString(strings.ReplaceAll(args[1], "#", strconv.Itoa(i+1)) + "\n")
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[2]), []byte(b.String()), 0o600))
}

// powershell FILE: saves a file again as UTF-16 with a BOM and CRLF, and no final newline.
func powershell(ts *testscript.TestScript, args []string) {
	text := strings.ReplaceAll(strings.TrimSpace(ts.ReadFile(args[0])), "\n", "\r\n")
	saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), saved, 0o600))
}

// closed HOST:PORT: nothing may listen there any longer.
func closed(ts *testscript.TestScript, args []string) {
	if conn, err := net.Dial("tcp", args[0]); err == nil {
		_ = conn.Close()
		ts.Fatalf("%s still answers", args[0])
	}
}

// shutdown URI: stops a server that the script started, behind its owner's back.
func shutdown(ts *testscript.TestScript, args []string) {
	client, err := mongo.Connect(options.Client().ApplyURI(args[0]))
	ts.Check(err)
	ctx, cancel := context.WithCancel(context.Background())
	// A server that obeys hangs up instead of answering.
	_ = client.Database("admin").RunCommand(ctx, bson.D{{Key: "shutdown", Value: 1}, {Key: "force", Value: true}, {Key: "timeoutSecs", Value: 0}})
	cancel()
	_ = client.Disconnect(ctx)
}

// damage ID: makes a stored signal impossible to decode.
func (s *script) damage(ts *testscript.TestScript, args []string) {
	signals := testdb.Client(s.t).Database(s.database).Collection(schema.Signals)
	_, err := signals.UpdateByID(context.Background(), args[0], bson.M{"$set": bson.M{"maxAttempts": "many"}})
	ts.Check(err)
}

// link: sets $LINK to a URI of the database that unlink breaks.
func (s *script) openLink(ts *testscript.TestScript, _ []string) {
	s.link = testdb.Proxy(s.t)
	ts.Setenv("LINK", s.link.URI())
}

func (s *script) closeLink(*testscript.TestScript, []string) { s.link.Cut() }
