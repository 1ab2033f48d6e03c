package producer

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"treeline/pkg/config"
	"treeline/pkg/postgres"
)

// publication amends the publication. A statement may wait for a table's lock,
// so one goroutine at a time runs them on a connection of its own, and the stream goes on.
type publication struct {
	config *config.Config
	log    *slog.Logger
	group  *errgroup.Group

	// ended says that the goroutine is done, and whether all its statements worked. It is nil while none runs.
	ended     chan bool
	notBefore time.Time
}

const (
	// amendPause spaces out failed amendments, each of which queues for a lock ahead of the application's DDL.
	amendPause = 5 * time.Second
	// amendBatch is how many statements share a transaction.
	amendBatch = 50
)

// start runs the allowed amendments in the background, unless earlier ones are running or have just failed.
// They must be from a reading that was taken after the last call of finish.
func (p *publication) start(ctx context.Context, amendments []postgres.Amendment) {
	statements := allowed(amendments)
	if len(statements) == 0 || p.ended != nil || time.Now().Before(p.notBefore) {
		return
	}
	ended := make(chan bool, 1)
	p.ended = ended
	p.group.Go(func() error {
		worked, err := p.amend(ctx, statements)
		ended <- worked
		return err
	})
}

// finish takes what came from ended.
func (p *publication) finish(worked bool) {
	p.ended = nil
	if !worked {
		p.notBefore = time.Now().Add(amendPause)
	}
}

func allowed(amendments []postgres.Amendment) (statements []string) {
	for _, a := range amendments {
		if a.Allowed {
			statements = append(statements, a.SQL)
		}
	}
	return statements
}

// amend runs the statements, and reports whether the server took them all. It changes no field.
func (p *publication) amend(ctx context.Context, statements []string) (worked bool, err error) {
	conn, err := postgres.Connect(ctx, p.config)
	if err != nil {
		return false, err
	}
	defer postgres.Close(conn)
	meter := newMeter(p.log, "changing the publication")
	done, failed := 0, 0
	for batch := range slices.Chunk(statements, amendBatch) {
		failures, err := p.runBatch(ctx, conn, batch)
		if err != nil {
			return false, err
		}
		done, failed = done+len(batch), failed+failures
		meter.show(done, len(statements))
	}
	return failed == 0, nil
}

// runBatch runs statements in one transaction, or one by one if the server refuses that. It returns how many failed.
func (p *publication) runBatch(ctx context.Context, conn *pgx.Conn, batch []string) (failed int, err error) {
	err = conn.PgConn().Exec(ctx, strings.Join(batch, ";")).Close()
	switch {
	case err == nil:
		for _, sql := range batch {
			p.log.Info("changed the publication", "sql", sql)
		}
		return 0, nil
	case postgres.Code(err) == "":
		return 0, fmt.Errorf("change the publication: %w", err)
	case len(batch) == 1:
		p.log.Warn("could not change the publication; trying again shortly", "sql", batch[0], "error", err)
		return 1, nil
	}
	for single := range slices.Chunk(batch, 1) {
		failures, err := p.runBatch(ctx, conn, single)
		if err != nil {
			return 0, err
		}
		failed += failures
	}
	return failed, nil
}
