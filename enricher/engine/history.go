package engine

import (
	"encoding/binary"
	"math"
)

// The tree is read ahead of the rows, up to the front. A row's change belongs under the path that its home had at that commit,
// so the states that each node has left are kept until the round's cut.

// history is what has been worked out about the round's changes of the tree. All of it can be lost.
type history struct {
	// reshaped says that there are any.
	reshaped bool
	// lasting holds, for some homes, a path that has not changed since a commit.
	lasting map[string]lastingPath
}

type lastingPath struct {
	path  []byte
	since int64
}

// atFront stands for the last commit before the front.
const atFront = math.MaxInt64 - 1

func formerKey(id []byte, commit int64) []byte {
	return key(formerSpace, id, binary.BigEndian.AppendUint64(nil, uint64(commit)))
}

// remember keeps what a node was before a commit. What it was between the statements of one is of no account.
func (e *Engine) remember(id []byte, old node, existed bool, commit int64) {
	e.history = history{reshaped: true}
	e.Progress.Undated = e.Progress.Undated || commit == 0
	if k := formerKey(id, commit); !e.Progress.Undated && e.store.Get(k) == nil {
		value := []byte{1} // which no node follows if there was none
		if existed {
			value = old.append(value)
		}
		e.store.Set(k, value)
	}
}

func (e *Engine) forget(id []byte) {
	for k := range e.store.Scan(formerKey(id, 0), formerKey(id, math.MaxInt64)) {
		e.store.Delete(k)
		e.spend(0)
	}
}

// pathAt returns where a home's rows belonged just after a commit of this round. Without the commits' order, it is as of the front.
func (e *Engine) pathAt(id []byte, commit int64) []byte {
	if !e.reshaped || len(id) == 0 {
		return e.settledPath(id)
	}
	if commit == 0 || e.Progress.Undated {
		commit = atFront
	}
	if known, found := e.lasting[string(id)]; found && known.since <= commit {
		return known.path
	}

	changed := false
	path := e.walk(id, func(id []byte) (node, bool) {
		if commit != atFront {
			for _, value := range e.store.Scan(formerKey(id, commit+1), formerKey(id, math.MaxInt64)) {
				changed = true
				return decodeNode(append([]byte{}, value[1:]...))
			}
		}
		return e.node(id)
	})
	if len(path) == 0 {
		path = nowhere
	}
	if !changed {
		if e.lasting == nil || len(e.lasting) == maxCachedHomes {
			e.lasting = map[string]lastingPath{}
		}
		e.lasting[string(id)] = lastingPath{path, commit}
	}
	return path
}
