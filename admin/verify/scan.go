package verify

import (
	"context"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/errgroup"

	"treeline/pkg/column"
)

// scan fills the tallies of one family from both sides at once.
func (v *verifier) scan(ctx context.Context, tallies []*tally) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for _, t := range tallies {
			if err := v.scanStored(ctx, t.subject, func(k key, digest uint64) { t.add([]byte(k), storedTag, digest) }); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		if err := v.scanRows(ctx, tallies); err != nil {
			return err
		}
		for _, t := range tallies {
			if err := v.scanLinks(ctx, t); err != nil {
				return err
			}
		}
		return nil
	})
	return group.Wait()
}

func (v *verifier) scanRows(ctx context.Context, tallies []*tally) error {
	var (
		places []int
		filers []*filer
		k      []byte
		count  int
		tooFar bool
	)
	for _, t := range tallies {
		places, filers = append(places, t.needs()...), append(filers, &filer{tally: t, paths: map[string]uint64{}})
	}
	return v.source.scan(ctx, tallies[0].rows.pick(places...), func(r *row) {
		count++
		fit := r.keyFit()
		k, tooFar = r.appendKey(k[:0]), tooFar || fit == column.TooFar
		for _, f := range filers {
			if fit != column.Exact {
				f.result.note(difference{name: r.keyName(), kind: setAside})
				continue
			}
			f.file(k, r, f.ownDigest(r))
		}
	}, func() error {
		if tooFar {
			return errAltered // the producer is about to widen the key
		}
		for _, f := range filers {
			f.result.rows += count
			rowsCompared.WithLabelValues(f.Name).Add(float64(count))
			if err := f.flush(ctx, &v.source); err != nil {
				return err
			}
		}
		count = 0
		return nil
	})
}

// filer adds the paths to a tally's source rows.
type filer struct {
	*tally
	// paths caches the hashes of paths, by home. One that is out of date only makes suspects.
	paths map[string]uint64
	// waiting holds the rows of the present range whose homes are not in the cache.
	waiting []waitingRow
}

type waitingRow struct {
	key    key
	home   string
	digest uint64
}

const maxCachedPaths = 1 << 17

func (f *filer) file(k []byte, r *row, digest uint64) {
	if !f.View {
		f.add(k, sourceTag, digest)
	} else if path, known := f.paths[string(r.fields[f.binding.Home.Index])]; known {
		f.add(k, sourceTag, digest+path)
	} else {
		f.waiting = append(f.waiting, waitingRow{key(k), string(r.fields[f.binding.Home.Index]), digest})
	}
}

func (f *filer) flush(ctx context.Context, from *source) error {
	if len(f.waiting) == 0 {
		return f.pile.failure()
	}
	homes := make([]string, len(f.waiting))
	for i, w := range f.waiting {
		homes[i] = w.home
	}
	places, err := from.locate(ctx, f.subject, homes)
	if err != nil {
		return err
	}
	if len(f.paths) > maxCachedPaths {
		clear(f.paths)
	}
	for home, p := range places {
		f.paths[home] = xxhash.Sum64String(p.path)
	}
	for _, w := range f.waiting {
		f.add([]byte(w.key), sourceTag, w.digest+f.paths[w.home])
	}
	f.waiting = f.waiting[:0]
	return f.pile.failure()
}

// scanLinks reads each link table by its own key, so it needs no index on the links' parents.
func (v *verifier) scanLinks(ctx context.Context, t *tally) error {
	var k []byte
	for i := range t.arrays {
		a := &t.binding.Arrays[i]
		err := v.source.scan(ctx, t.links(a), func(r *row) {
			if parent, value := a.Link(r.fields); parent != nil {
				k = a.Key.Type.AppendBinary(k[:0], parent, false)
				t.pile.add(entry{k, i, value})
			}
		}, t.pile.failure)
		if err != nil {
			return err
		}
	}
	return nil
}
