package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/signal-spindle/spindle/internal/pace"
	"github.com/signal-spindle/spindle/internal/procgroup"
)

// postgresTuning keeps the backlog in memory, as MongoDB's default cache does, and a checkpoint out of the drain.
var postgresTuning = []string{"shared_buffers=1GB", "max_wal_size=4GB"}

// withPostgres gives use the URL of a private server on loopback.
func withPostgres(ctx context.Context, use func(url string) error) error {
	dir, err := os.MkdirTemp("", "spindle-peers-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	pg := postgres{dir: dir, password: rand.Text()}
	if err := pg.create(ctx); err != nil {
		return err
	}
	port, err := freePort()
	if err != nil {
		return err
	}

	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", port, "-k", ""}
	for _, setting := range postgresTuning {
		args = append(args, "-c", setting)
	}
	var log bytes.Buffer
	server := pg.command(ctx, "postgres", args...)
	server.Stderr = &log
	group, err := procgroup.Start(server)
	if err != nil {
		return err
	}
	defer group.Kill()

	url := "postgres://peers:" + pg.password + "@127.0.0.1:" + port + "/postgres?sslmode=disable"
	unready := awaitPostgres(ctx, url)
	if unready == nil {
		err = use(url)
	}
	_ = server.Cancel()
	_ = server.Wait() // its data is about to be removed
	if unready != nil {
		return fmt.Errorf("start PostgreSQL: %w\n%s", unready, &log)
	}
	return err
}

// A postgres is an installation, and the folder that it works in.
type postgres struct {
	bin, dir, password string
	// owner is set only for root, as whom PostgreSQL refuses to run.
	owner *syscall.Credential
}

func (pg *postgres) create(ctx context.Context) (err error) {
	pg.bin, err = findPostgres()
	if err != nil {
		return err
	}
	passwordFile := filepath.Join(pg.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(pg.password), 0o600); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		nobody, err := user.Lookup("nobody")
		if err != nil {
			return err
		}
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		pg.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		if err := errors.Join(os.Chown(pg.dir, uid, gid), os.Chown(passwordFile, uid, gid)); err != nil {
			return err
		}
	}
	output, err := pg.command(ctx, "initdb", "-D", "data", "-U", "peers", "-A", "scram-sha-256", "--pwfile", "password", "-E", "UTF8", "--no-locale").CombinedOutput()
	if err != nil {
		return fmt.Errorf("initdb: %w\n%s", err, output)
	}
	return nil
}

func (pg *postgres) command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(pg.bin, name), args...)
	cmd.Dir, cmd.SysProcAttr = pg.dir, &syscall.SysProcAttr{Credential: pg.owner}
	// Unlike SIGKILL, this lets the server end its children and free its shared memory.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) }
	return cmd
}

// findPostgres returns the folder of the server's programs, which Debian leaves off the PATH.
func findPostgres() (string, error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(initdb), nil
	}
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(installed) == 0 {
		return "", errors.New("found no PostgreSQL: install Debian's postgresql, or put initdb on the PATH")
	}
	return filepath.Dir(installed[len(installed)-1]), nil
}

func freePort() (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	defer listener.Close()
	return strings.TrimPrefix(listener.Addr().String(), "127.0.0.1:"), nil
}

func awaitPostgres(ctx context.Context, url string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for {
		conn, err := pgx.Connect(ctx, url)
		if err == nil {
			return conn.Close(ctx)
		}
		if !pace.Sleep(ctx, 50*time.Millisecond) {
			return err
		}
	}
}
