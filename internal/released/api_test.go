package released

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/gcexportdata"
	"golang.org/x/tools/go/packages"
)

const (
	module = "github.com/signal-spindle/spindle"
	// baselines has a file of export data for each released package, named by its escaped path.
	baselines = "testdata/api"
)

func TestTheReleasedGoAPIStillCompiles(t *testing.T) {
	current := libraryPackages(t)
	require.Empty(t, breaks(releasedPackages(t), current))
	if !Recording() {
		return
	}
	for _, p := range current {
		var data bytes.Buffer
		// Without a file set, the data holds no path of this machine.
		require.NoError(t, gcexportdata.Write(&data, nil, p))
		name := url.PathEscape(strings.TrimPrefix(p.Path(), module+"/"))
		require.NoError(t, os.WriteFile(filepath.Join(baselines, name), data.Bytes(), 0o644))
	}
}

func releasedPackages(t *testing.T) (promised []*types.Package) {
	files, err := os.ReadDir(baselines)
	require.NoError(t, err)
	require.NotEmpty(t, files)
	for _, file := range files {
		data, err := os.ReadFile(filepath.Join(baselines, file.Name()))
		require.NoError(t, err)
		path, err := url.PathUnescape(file.Name())
		require.NoError(t, err)
		p, err := gcexportdata.Read(bytes.NewReader(data), token.NewFileSet(), map[string]*types.Package{}, module+"/"+path)
		require.NoError(t, err)
		promised = append(promised, p)
	}
	return promised
}

// libraryPackages returns the packages that other modules can import.
func libraryPackages(t *testing.T) (library []*types.Package) {
	listed, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedFiles}, module+"/...")
	require.NoError(t, err)
	var paths []string
	for _, p := range listed {
		if p.Name != "main" && len(p.GoFiles) > 0 && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			paths = append(paths, p.PkgPath)
		}
	}
	// Parsing the sources here lets the test cache see that they have changed.
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes | packages.NeedSyntax}, paths...)
	require.NoError(t, err)
	for _, p := range loaded {
		require.Empty(t, p.Errors)
		library = append(library, p.Types)
	}
	return library
}

// breaks lists the changes that could stop a program from compiling.
func breaks(promised, current []*types.Package) (messages []string) {
	report := apidiff.ModuleChanges(&apidiff.Module{Path: module, Packages: promised}, &apidiff.Module{Path: module, Packages: current})
	for _, change := range report.Changes {
		if !change.Compatible {
			messages = append(messages, change.Message)
		}
	}
	return messages
}

func TestOnlyIncompatibleChangesAreBreaks(t *testing.T) {
	compile := func(source string) []*types.Package {
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, "", "package p; "+source, 0)
		require.NoError(t, err)
		p, err := new(types.Config).Check(module+"/p", files, []*ast.File{file}, nil)
		require.NoError(t, err)
		return []*types.Package{p}
	}
	promised := compile("type T struct{ A int }; func (T) M() {}")
	assert.Empty(t, breaks(promised, compile("type T struct{ A, B int }; func (T) M() {}; func New() {}")))
	assert.Len(t, breaks(promised, compile("type T struct{ A int }")), 1, "a method is gone")
	assert.Len(t, breaks(promised, compile("type T struct{ A int; b []int }; func (T) M() {}")), 1, "a struct is no longer comparable")
	assert.Len(t, breaks(promised, nil), 1, "a package is gone")
}
