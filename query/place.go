package query

import (
	"fmt"
	"strconv"
	"strings"

	"treeline/pkg/column"
	"treeline/pkg/event"
	"treeline/pkg/view"
)

// place is the part of the tree that a request is about.
type place struct {
	// path ends with a slash, so that group 99 is not the start of group 997. It is "" for the whole tree.
	path string
	// namespace is the id of the namespace there, if there is one. segment is that id between slashes.
	namespace, segment string
	// moving says that its rows may be on two paths. They are then found by the segment, which is slower.
	moving bool
	// changed is the version at which the namespace got this path.
	changed event.Sequence
	// prefixed says that a path's first segment is no namespace.
	prefixed bool
	// cutOff is SQL that tells the rows which are cut off from the tree from those of namespace 0. It is "" if no such need arises.
	cutOff string
}

func placeOf(r question, prefixed bool) (place, error) {
	p := place{namespace: r.GetNamespaceId(), prefixed: prefixed}
	switch path := r.GetPath(); {
	case (path == "") == (p.namespace == ""):
		return p, invalid(`give either path or namespaceId; the path "/" stands for all rows`)
	case path == "" || path == "/":
	case path[0] == '/':
		return p, invalid("path starts with a slash; write it as 1/9970/")
	default:
		p.path = strings.TrimSuffix(path, "/") + "/"
	}
	return p, nil
}

// isAll reports whether the place is the whole tree.
func (p place) isAll() bool { return p.path == "" && p.namespace == "" }

// isNowhere reports whether the place is that of the rows which are cut off from the tree.
func (p place) isNowhere() bool { return p.path == view.Nowhere && p.namespace == "" }

// isPrefix reports whether the place is all that has one prefix, such as an organization.
func (p place) isPrefix() bool {
	return p.prefixed && p.namespace == "" && strings.Count(p.path, "/") == 1 && !p.isNowhere()
}

// guess returns what locate most likely makes of a path: the namespace at its end, at rest.
func (p place) guess() (guess place, likely bool) {
	last := p.lastSegment()
	return place{path: p.path, namespace: view.Unescaper.Replace(last), segment: "/" + last + "/", prefixed: p.prefixed}, p.path != "" && !p.isPrefix() && !p.isNowhere()
}

// lastSegment returns the end of the path, without slashes.
func (p place) lastSegment() string {
	path := strings.TrimSuffix(p.path, "/")
	return path[strings.LastIndex(path, "/")+1:]
}

// segments returns SQL for a row's path, with a slash before each namespace.
func (p place) segments() string {
	if p.prefixed {
		return column.ViewPath
	}
	return "concat('/', " + column.ViewPath + ")"
}

// condition is on the sort key alone, so it holds for all versions of a row or for none.
func (p place) condition(values parameters) string {
	if p.moving {
		return "position(" + p.segments() + ", " + values.one("String", p.segment) + ") > 0"
	}
	return "startsWith(" + column.ViewPath + ", " + values.one("String", p.path) + ")"
}

// child returns SQL for the segment after the place's, or for "" if there is none.
func (p place) child(values parameters) string {
	rest := "substring(" + column.ViewPath + ", " + strconv.Itoa(len(p.path)+1) + ")"
	if p.moving {
		rest = fmt.Sprintf("substring(%[1]s, position(%[1]s, %s) + %d)", p.segments(), values.one("String", p.segment), len(p.segment))
	}
	child := "substringIndex(" + rest + ", '/', 1)"
	if p.isAll() && p.cutOff != "" {
		return "if(" + p.cutOff + ", '', " + child + ")"
	}
	return child
}
