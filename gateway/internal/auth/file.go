package auth

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"sync"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/signal-spindle/spindle/internal/tokens"
)

// rereadAfter bounds how long a change can go unseen that leaves the file's size and time as they were.
const rereadAfter = time.Second

// savingTakes is how long requests wait, once, for a file that has lost all of its tokens.
const savingTakes = time.Second

// A tokensFile follows the file at path. A bad line grants nothing and a missing file has no tokens. To
// keep the last good version instead would let a slip in one line undo the removal of another.
type tokensFile struct {
	path string
	log  zerolog.Logger

	mu     sync.Mutex
	tokens []tokens.Token
	// read describes the file as it was just before it was last read, at readAt. It is nil if there was none.
	read   os.FileInfo
	readAt time.Time
	// trouble is that reading's error, so that it is logged once.
	trouble string
}

// current returns the tokens that the file has now. A nil *tokensFile has none.
func (f *tokensFile) current() []tokens.Token {
	if f == nil {
		return nil
	}
	info, _ := os.Stat(f.path) // it follows links, so it sees Kubernetes swap one
	f.mu.Lock()
	defer f.mu.Unlock()
	if !sameVersion(info, f.read) || time.Since(f.readAt) >= rereadAfter {
		f.reread(info)
	}
	return f.tokens
}

func sameVersion(a, b os.FileInfo) bool {
	if a == nil || b == nil {
		return a == b
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func (f *tokensFile) reread(info os.FileInfo) {
	all, err := tokens.Load(f.path)
	// A program that saves in place empties the file first, and a sender takes 401 for final.
	for began := time.Now(); len(all) == 0 && len(f.tokens) > 0 && !errors.Is(err, syscall.EMFILE) && time.Since(began) < savingTakes; {
		time.Sleep(savingTakes / 100)
		all, err = tokens.Load(f.path)
	}
	if errors.Is(err, syscall.EMFILE) && sameVersion(info, f.read) {
		return // a flood of connections must not lock everyone out
	}
	switch trouble := fmt.Sprint(err); {
	case trouble == f.trouble && reflect.DeepEqual(all, f.tokens):
	case err != nil:
		f.log.Error().Err(err).Int("tokens", len(all)).Msg("the tokens file is faulty: only the tokens that could be read from it are accepted")
	default:
		f.log.Info().Int("tokens", len(all)).Msg("read the tokens file")
	}
	f.tokens, f.read, f.readAt, f.trouble = all, info, time.Now(), fmt.Sprint(err)
}
