package engine

import (
	"bytes"
	"slices"

	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/view"
)

// A node's id is its kind and its key as text. A via row is a node that has its parent's path.
const (
	namespaceNode = 'n'
	viaNode       = 'v'
)

var nowhere = []byte(view.Nowhere)

type node struct {
	stamp
	parent []byte // a node's id; empty for a root, and wherever traversal ids give the way
	prefix []byte // the path's first segment
	// tail is what the node adds to its parent's way from the root: its own segment, or all its traversal ids.
	tail []byte
}

func (n node) append(dst []byte) []byte {
	return append(avro.AppendBytes(avro.AppendBytes(n.stamp.append(dst), n.parent), n.prefix), n.tail...)
}

func (e *Engine) node(id []byte) (n node, found bool) {
	return decodeNode(e.store.Get(key(nodeSpace, id)))
}

func decodeNode(value []byte) (n node, found bool) {
	r := avro.NewReader(value)
	return node{stamp: readStamp(&r), parent: r.Bytes(), prefix: r.Bytes(), tail: r.Rest()}, len(value) > 0
}

// nodeID appends nothing for NULL.
func nodeID(dst []byte, kind byte, ref view.Ref, fields []column.Field) []byte {
	if fields[ref.Index].IsNull() {
		return dst
	}
	return ref.Type.AppendText(append(dst, kind), fields[ref.Index])
}

func (e *Engine) namespace(at stamp, fields []column.Field) node {
	n := node{stamp: at}
	if n.prefix, n.tail = e.binding.Segments(fields); e.binding.Parent.ID != 0 {
		n.parent = nodeID(nil, namespaceNode, e.binding.Parent, fields)
	}
	return n
}

// changeNode takes the commit at which the node became so, or 0 if that is not known.
func (e *Engine) changeNode(id []byte, n node, deleted bool, commit int64) {
	old, existed := e.node(id)
	if deleted {
		n = node{}
		e.store.Delete(key(nodeSpace, id))
	} else {
		e.store.Set(key(nodeSpace, id), n.append(nil))
	}
	if !bytes.Equal(old.parent, n.parent) {
		if len(old.parent) > 0 {
			e.store.Delete(key(childSpace, old.parent, id))
		}
		if len(n.parent) > 0 {
			e.store.Set(key(childSpace, n.parent, id), present)
		}
	} else if existed != deleted && bytes.Equal(old.prefix, n.prefix) && bytes.Equal(old.tail, n.tail) {
		return
	}
	e.remember(id, old, existed, commit)
	e.enqueue(nodeJob, id)
}

// walk returns a node's path among the nodes that lookUp gives, or nil if it has none.
func (e *Engine) walk(id []byte, lookUp func(id []byte) (node, bool)) []byte {
	n, found := lookUp(id)
	if id[0] == viaNode {
		if len(n.parent) == 0 {
			return nil
		}
		return e.walk(n.parent, lookUp)
	}
	segments, prefix := [][]byte{n.tail}, n.prefix
	for ; found && len(n.parent) > 0; segments = append(segments, n.tail) {
		if len(segments) == view.MaxDepth {
			return nil
		}
		n, found = lookUp(n.parent)
		e.spend(0)
	}
	if !found {
		return nil
	}
	slices.Reverse(segments)
	return slices.Concat(prefix, slices.Concat(segments...))
}

// settleNode compares states instead of reacting to events, so a move, a late
// namespace, a deleted one and a mended cycle are one case.
func (e *Engine) settleNode(id, from []byte) []byte {
	if len(from) == 0 {
		e.forget(id)
		path := e.walk(id, e.node)
		if bytes.Equal(path, e.store.Get(key(pathSpace, id))) {
			return nil
		}
		if len(path) == 0 {
			e.store.Delete(key(pathSpace, id))
		} else {
			e.store.Set(key(pathSpace, id), path)
		}
		if id[0] == e.homeKind() {
			e.planMove(id)
		}
	}
	children := key(childSpace, id, nil)
	return e.each(children, after(children), from, func(k, _ []byte) { e.enqueue(nodeJob, k[len(children):]) })
}

func (e *Engine) homeKind() byte {
	if e.binding.Via != nil {
		return viaNode
	}
	return namespaceNode
}
