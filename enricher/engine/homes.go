package engine

import (
	"bytes"

	"treeline/enricher/port"
	"treeline/pkg/avro"
)

// A home is a node that rows name: their namespace, or their via row.
type home struct {
	// path is as of the last cut, or nil if it has none.
	path []byte
	// Only the last scan can be under way. A round of 0 means that there was none.
	earlier, last moveScan
	// stirred is one more than the last round in which it may have left its path, or 0.
	stirred int64
	// returnPlanned is one more than the last round in which a row was published elsewhere than at path. It is not stored.
	returnPlanned int64
}

// mayHaveReturned reports whether a row that the last scan finds in its place may have been elsewhere since it was published.
func (h *home) mayHaveReturned(r *row) bool { return max(r.round, h.earlier.round) < h.stirred }

// A moveScan republishes one home's rows under a new path, as part of a batch. It rewrites none of them: its own record overrides the
// paths that they were stored with, as far as the batch's cursor has come. It skips the rows of its round and later, whose paths are no older.
type moveScan struct {
	round, batch int64
	path         []byte
}

func (s moveScan) append(dst []byte) []byte {
	return avro.AppendBytes(avro.AppendLong(avro.AppendLong(dst, s.round), s.batch), s.path)
}

func readMoveScan(r *avro.Reader) moveScan { return moveScan{r.Long(), r.Long(), r.Bytes()} }

// maxCachedHomes bounds the cache.
const maxCachedHomes = 1 << 16

// homes says where each home's rows belong, and where they were last published. It owns the records of the move scans.
type homes struct {
	store    port.Store
	progress *Progress
	jobs     *jobQueue

	cache map[string]*home
}

func (s *homes) get(id []byte) *home {
	h := s.cache[string(id)]
	if h == nil {
		if len(s.cache) == maxCachedHomes {
			clear(s.cache)
		}
		r := avro.NewReader(s.store.Get(key(moveScanSpace, id)))
		h = &home{path: s.store.Get(key(pathSpace, id)), earlier: readMoveScan(&r), last: readMoveScan(&r), stirred: r.Long()}
		s.cache[string(id)] = h
	}
	return h
}

// settledPath returns where a home's rows belong as of the last cut.
func (s *homes) settledPath(id []byte) []byte {
	if path := s.get(id).path; path != nil {
		return path
	}
	return nowhere
}

// publishedPath returns where a stored row was last published.
func (s *homes) publishedPath(rowKey []byte, r *row) []byte {
	h := s.get(r.publishedHome)
	switch {
	case r.round < h.last.round && (h.last.batch < s.progress.Batch || bytes.Compare(rowKey, s.progress.Cursor) < 0):
		return h.last.path
	case r.round < h.earlier.round:
		return h.earlier.path
	}
	return r.path
}

// planMove follows a change of a home's path. Most homes are new then, and have no rows.
func (s *homes) planMove(id []byte) {
	delete(s.cache, string(id))
	if hasKeys(s.store, key(indexSpace, id, nil)) {
		s.jobs.add(moveJob, id)
	}
}

// planReturn plans a move for a row that was published away from its home's settled path. The cut plans none if the home is back there by then.
func (s *homes) planReturn(id []byte) {
	h := s.get(id)
	if h.returnPlanned != s.progress.Round+1 {
		h.returnPlanned = s.progress.Round + 1
		s.jobs.add(moveJob, id)
	}
}

// stir plans a move that publishes a home's rows also if they are at its path.
func (s *homes) stir(id []byte) {
	if hasKeys(s.store, key(indexSpace, id, nil)) {
		h := s.get(id)
		h.stirred = s.progress.Round + 1
		s.put(id, h)
		s.jobs.add(moveJob, id)
	}
}

// beginScan makes a home part of the batch that is under way.
func (s *homes) beginScan(id []byte) {
	h := s.get(id)
	h.earlier = h.last
	h.last = moveScan{s.progress.Round, s.progress.Batch, s.settledPath(id)}
	s.put(id, h)
}

func (s *homes) put(id []byte, h *home) {
	s.store.Set(key(moveScanSpace, id), avro.AppendLong(h.last.append(h.earlier.append(nil)), h.stirred))
}
