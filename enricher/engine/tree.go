package engine

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/view"
)

// A node's id is its kind and its key as text. A via row is a node that has its parent's path.
const (
	namespaceNode = 'n'
	firstHopNode  = 'v' // Each further hop takes the next byte, so that its ids are its own.
)

// kindAt returns the kind of node that comes after so many hops from the rows.
func kindAt(b *view.Binding, hops int) byte {
	if hops == len(b.Via) {
		return namespaceNode
	}
	return firstHopNode + byte(hops)
}

var nowhere = []byte(view.Nowhere)

type node struct {
	origin
	// parent is a node's id. It is empty for a root, and wherever traversal ids give the way.
	parent []byte
	// prefix is the path's first segment.
	prefix []byte
	// tail is what the node adds to its parent's way from the root: its own segment, or all its traversal ids.
	tail []byte
}

func newNamespace(b *view.Binding, from origin, fields []column.Field) node {
	n := node{origin: from}
	n.prefix, n.tail = b.Segments(fields)
	if !b.ParentOf(fields).IsNull() {
		n.parent = nodeID(nil, namespaceNode, b.Parent, fields)
	}
	return n
}

func (n node) append(dst []byte) []byte {
	return append(avro.AppendBytes(avro.AppendBytes(n.appendOrigin(dst), n.parent), n.prefix), n.tail...)
}

func decodeNode(value []byte) (n node, found bool) {
	r := avro.NewReader(value)
	return node{origin: readOrigin(&r), parent: r.Bytes(), prefix: r.Bytes(), tail: r.Rest()}, len(value) > 0
}

// nodeID appends nothing for NULL.
func nodeID(dst []byte, kind byte, ref view.Ref, fields []column.Field) []byte {
	if fields[ref.Index].IsNull() {
		return dst
	}
	return ref.Type.AppendText(append(dst, kind), fields[ref.Index])
}

// The tree owns the nodes, and each one's path as of the last cut.
//
// It is read ahead of the rows, up to the front. A row's change belongs under the path that its
// home had at that commit, so the states that each node has left are kept until the round's cut.
type tree struct {
	store    port.Store
	progress *Progress
	budget   *budget
	jobs     *jobQueue
	planner  *planner
	homes    *homes

	// foreignRows says that the rows are from another source, whose commits are in no order with the nodes'.
	foreignRows bool
	// changed says that the round has changed a node.
	changed bool
	// lasting caches, for some homes, a path that has not changed since a commit.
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

func (t *tree) node(id []byte) (n node, found bool) {
	return decodeNode(t.store.Get(key(nodeSpace, id)))
}

// change takes the commit at which the node became so, or 0 if that is not known.
func (t *tree) change(id []byte, n node, deleted bool, commit int64) {
	old, existed := t.node(id)
	if deleted {
		n = node{}
		t.store.Delete(key(nodeSpace, id))
	} else {
		t.store.Set(key(nodeSpace, id), n.append(nil))
	}
	if !bytes.Equal(old.parent, n.parent) {
		if len(old.parent) > 0 {
			t.store.Delete(key(childSpace, old.parent, id))
		}
		if len(n.parent) > 0 {
			t.store.Set(key(childSpace, n.parent, id), present)
		}
	} else if existed != deleted && bytes.Equal(old.prefix, n.prefix) && bytes.Equal(old.tail, n.tail) {
		if t.progress.MayHideChanges() {
			t.planStir(id)
		}
		return
	}
	t.keepFormer(id, old, existed, commit)
	t.jobs.add(nodeJob, id)
	t.planStir(id)
}

// planStir is for a node that has changed, or may have. Only a namespace that had a path can leave it and return.
func (t *tree) planStir(id []byte) {
	if id[0] == namespaceNode && t.store.Get(key(pathSpace, id)) != nil {
		t.jobs.add(stirJob, id)
	}
}

// keepFormer stores what a node was before a commit. What it was between the statements of one is of no account.
func (t *tree) keepFormer(id []byte, old node, existed bool, commit int64) {
	t.changed, t.lasting = true, nil
	if commit == 0 {
		t.progress.Undated = true
	}
	k := formerKey(id, commit)
	if t.progress.Undated || t.store.Get(k) != nil {
		return
	}
	value := slices.Clone(present) // No node follows this byte if there was none.
	if existed {
		value = old.append(value)
	}
	t.store.Set(k, value)
}

func (t *tree) dropFormer(id []byte) {
	for k := range t.store.Scan(formerKey(id, 0), formerKey(id, math.MaxInt64)) {
		t.store.Delete(k)
		t.budget.spend(0)
	}
}

// walk returns a node's path among the nodes that find gives, or nil if it has none.
func (t *tree) walk(id []byte, find func(id []byte) (node, bool)) []byte {
	n, found := find(id)
	if id[0] != namespaceNode {
		if len(n.parent) == 0 {
			return nil
		}
		return t.walk(n.parent, find)
	}
	segments, prefix := [][]byte{n.tail}, n.prefix
	for found && len(n.parent) > 0 {
		if len(segments) == view.MaxDepth {
			return nil
		}
		n, found = find(n.parent)
		segments = append(segments, n.tail)
		t.budget.spend(0)
	}
	if !found {
		return nil
	}
	slices.Reverse(segments)
	return slices.Concat(prefix, slices.Concat(segments...))
}

// pathAt returns where a home's rows belonged just after a commit of this round. Without the commits' order, it is as of the front.
func (t *tree) pathAt(id []byte, commit int64) []byte {
	if !t.changed || len(id) == 0 {
		return t.homes.settledPath(id)
	}
	if commit == 0 || t.progress.Undated || t.foreignRows {
		commit = atFront
	}
	if known, found := t.lasting[string(id)]; found && known.since <= commit {
		return known.path
	}

	changedSince := false
	path := t.walk(id, func(id []byte) (node, bool) {
		if commit != atFront {
			for _, value := range t.store.Scan(formerKey(id, commit+1), formerKey(id, math.MaxInt64)) {
				changedSince = true
				return decodeNode(slices.Clone(value[1:]))
			}
		}
		return t.node(id)
	})
	if len(path) == 0 {
		path = nowhere
	}
	if !changedSince {
		if t.lasting == nil || len(t.lasting) == maxCachedHomes {
			t.lasting = map[string]lastingPath{}
		}
		t.lasting[string(id)] = lastingPath{path, commit}
	}
	return path
}

// settle is the worker for a node's job. It compares states instead of reacting to events,
// so a move, a late namespace, a deleted one and the end of a cycle are one case.
func (t *tree) settle(id, cursor []byte) []byte {
	if len(cursor) == 0 {
		t.dropFormer(id)
		path := t.walk(id, t.node)
		if bytes.Equal(path, t.store.Get(key(pathSpace, id))) {
			return nil
		}
		if len(path) == 0 {
			t.store.Delete(key(pathSpace, id))
		} else {
			t.store.Set(key(pathSpace, id), path)
		}
		if id[0] == t.planner.homeKind() {
			t.homes.planMove(id)
		}
	}
	return t.passDown(nodeJob, id, cursor)
}

// stir is the worker that has the rows below a namespace published again, even if it is back where it was.
//
// The paths and a view need not cut at the same marks, so one may show a move that the other has
// passed over. The API could then tell from no version that it looks for the rows in the wrong place.
func (t *tree) stir(id, cursor []byte) []byte {
	if len(cursor) == 0 {
		if t.store.Get(key(pathSpace, id)) == nil { // It may lie on a cycle.
			return nil
		}
		if id[0] == t.planner.homeKind() {
			t.homes.stir(id)
		}
	}
	return t.passDown(stirJob, id, cursor)
}

// passDown gives each of a node's children a job.
func (t *tree) passDown(kind jobKind, id, cursor []byte) []byte {
	children := key(childSpace, id, nil)
	return t.budget.scan(t.store, children, after(children), cursor, func(k, _ []byte) { t.jobs.add(kind, k[len(children):]) })
}

func (t *tree) endRound() {
	t.changed, t.lasting = false, nil
	t.progress.Undated = false
}
