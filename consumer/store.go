package consumer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"treeline/pkg/column"
	"treeline/pkg/warehouse"
)

// Exactly once, in four steps: check that the table and the ledger are as we left them;
// commit the batch's ranges to Kafka; insert with a token made of those ranges; advance the
// ledger. Whoever finds ranges that the ledger has not passed repeats just that batch, and the token drops it.

func (s *sink) store(ctx context.Context, b *batch) error {
	if slices.Equal(b.entries, s.entries) {
		return nil
	}
	if s.table.Name == "" { // there were only commit markers, or records that could not be read
		s.entries = b.entries
		return nil
	}
	if b.block != nil {
		s.lastInsert = time.Now()
	}
	// In a stream of batches the check follows the insert, so that the rows need not wait for it. The ledger always does.
	streaming := b.block != nil && time.Since(s.written) < brief
	if !streaming {
		if err := s.check(ctx); err != nil {
			return err
		}
	}
	if s.lastSizes = nil; b.block != nil {
		s.lastSizes = b.block.sizes()
		if err := s.insertOnce(ctx, b); err != nil {
			return err
		}
		s.release(b)
	}
	if streaming {
		if err := s.check(ctx); err != nil {
			return err
		}
	}
	if err := s.sweep(ctx, b); err != nil {
		return err
	}
	if err := s.ledger.write(ctx, s.table, s.topic, s.partitions, b.entries); err != nil {
		return err
	}
	if s.entries, s.written = b.entries, time.Now(); b.block == nil {
		return s.fence(ctx)
	}
	return nil
}

// brief is too short for a server that has taken a write to be restarted from an older copy.
const brief = 250 * time.Millisecond

// check fails unless the table and the ledger are as we left them.
func (s *sink) check(ctx context.Context) error {
	state, err := s.ledger.read(ctx)
	if err == nil && (state.Tables[s.table.Name] != s.table || !slices.Equal(state.Entries(s.table, s.topic.ID, s.partitions), s.entries)) {
		return errors.New("the table or its ledger was changed by someone else; starting again from the ledger")
	}
	return err
}

func (s *sink) insertOnce(ctx context.Context, b *batch) error {
	in := b.repeat
	if in == nil {
		in = new(intent)
		for p, e := range b.entries {
			in.starts, in.ends = append(in.starts, s.entries[p].Position), append(in.ends, e.Position)
		}
	}
	if err := s.commit(ctx, in.offsets(s.scope())); err != nil {
		return err
	}

	// When ClickHouse crashes, a token can outlive its insert. So a repeated
	// batch is read back, and goes in under the next token if it is not there.
	for attempt := 0; ; attempt++ {
		token := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, s.scope(), in.starts, in.ends, attempt)))
		native, rows := b.block.native(), b.block.rows
		if b.repeat == nil {
			*b.block = block{} // each column can go as soon as the driver has its copy
		}
		if err := s.insert(ctx, native, rows, token); err != nil {
			return fmt.Errorf("insert into ClickHouse table %s: %w", s.table.Name, withoutValues(err))
		}
		if b.repeat == nil {
			return nil
		}
		var found uint64
		if err := s.db.QueryRow(ctx, fmt.Sprintf("SELECT count() FROM %s WHERE %s >= fromUnixTimestamp64Micro(%d) AND %s = %d",
			s.db.Name(s.table.Name), s.layout.version, b.lastVersion, column.Partition, b.lastPartition)).Scan(&found); err != nil || found > 0 {
			return err
		}
		if attempt == maxTokens {
			return fmt.Errorf("ClickHouse table %s accepts rows but does not show them; remove any TTL or row policy that hides them", s.table.Name)
		}
	}
}

// withoutValues hides the message of a refused insert, unless it is about the server. A user's view or constraint may quote the row.
func withoutValues(err error) error {
	refusal, ok := errors.AsType[*clickhouse.Exception](err)
	if !ok || slices.Contains([]proto.Error{proto.ErrTooManyParts, proto.ErrMemoryLimitExceeded, proto.ErrNotEnoughSpace, proto.ErrAccessDenied}, proto.Error(refusal.Code)) {
		return err
	}
	message := proto.Error(refusal.Code).String()
	if view := warehouse.PushingToView.FindStringSubmatch(refusal.Message); view != nil {
		message += " while pushing to view " + view[1]
	}
	return &clickhouse.Exception{Code: refusal.Code, Message: message + "; ClickHouse's system.query_log has the rest"}
}

const (
	maxTokens     = 8
	insertTimeout = 5 * time.Minute
)

var (
	insertedRows  = promauto.NewCounterVec(prometheus.CounterOpts{Name: "treeline_clickhouse_rows_inserted_total", Help: "Rows and tombstones sent to ClickHouse."}, []string{"table"})
	insertSeconds = promauto.NewHistogram(prometheus.HistogramOpts{Name: "treeline_clickhouse_insert_duration_seconds", Help: "How long ClickHouse took over a batch."})
)

func (s *sink) insert(ctx context.Context, columns io.Reader, rows int, token string) error {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, insertTimeout)
	defer cancel()
	ctx = clickhouse.Context(ctx, clickhouse.WithSettings(clickhouse.Settings{"insert_deduplication_token": token}))
	// With no space before the list, the driver leaves the names alone. It cannot parse odd ones.
	insert, err := s.db.PrepareBatch(ctx, "INSERT INTO "+s.db.Name(s.table.Name)+"("+quoteAll(s.layout.names())+")")
	if err != nil {
		return err
	}
	defer func() { _ = insert.Close() }()
	native := proto.NewReader(columns)
	for i, c := range insert.Columns() {
		if want := strings.Replace(s.layout.fields[i].Type, "LowCardinality(", "", 1); !strings.HasPrefix(want, string(c.Type())) {
			return fmt.Errorf("column %s has type %s, not %s", c.Name(), c.Type(), s.layout.fields[i].Type)
		}
		if err := c.Decode(native, rows); err != nil {
			return fmt.Errorf("column %s: %w", c.Name(), err)
		}
	}
	if err := insert.Send(); err != nil {
		return err
	}
	insertSeconds.Observe(time.Since(began).Seconds())
	insertedRows.WithLabelValues(s.target.Name).Add(float64(rows))
	return nil
}

// sweep inserts tombstones, and may be repeated. A DELETE would briefly revive old rows as it removed the tombstones over them.
func (s *sink) sweep(ctx context.Context, b *batch) error {
	for i, before := range b.sweeps {
		if before == 0 {
			continue
		}
		names, values := slices.Clone(s.layout.key), quoteAll(s.layout.key)
		for _, c := range s.schema.Columns {
			if f := blank(c); c.Key == 0 && !f.IsNull() {
				names, values = append(names, c.Name), values+", "+literal(c.Type, f)
			}
		}
		sql := fmt.Sprintf(`INSERT INTO %[1]s (%[2]s, %[3]s, %[4]s, %[5]s) SELECT %[8]s, fromUnixTimestamp64Micro(%[6]d), true, %[5]s
			FROM %[1]s FINAL WHERE %[5]s = %[7]d AND %[3]s < fromUnixTimestamp64Micro(%[6]d)
			SETTINGS use_skip_indexes_if_final = 1, use_skip_indexes_if_final_exact_mode = 1`,
			s.db.Name(s.table.Name), quoteAll(names), s.layout.version, s.layout.deleted, column.Partition, before, s.partitions[i], values)
		if err := s.db.Exec(unchecked(ctx), sql); err != nil {
			return fmt.Errorf("sweep ClickHouse table %s: %w", s.table.Name, withoutValues(err))
		}
	}
	return nil
}
