package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"treeline/test/gitlab"
	"treeline/test/stack"
)

var (
	postgresQuestion = fmt.Sprintf(`SELECT state_id, count(*) FROM issues
  WHERE namespace_id IN (SELECT id FROM namespaces WHERE traversal_ids @> '{%d}') GROUP BY state_id`, gitlab.BigGroup)

	clickHouseQuestion = fmt.Sprintf(`SELECT state_id, count() FROM hierarchy_issues FINAL
  WHERE startsWith(traversal_path, '%s') GROUP BY state_id`, gitlab.BigGroupPath)
)

// askings is how often each database is asked; the median time is shown.
const askings = 5

type stateCounts struct{ open, closed uint64 }

// rows is what the results of both drivers have in common.
type rows interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
}

// compareAnswers puts one question to both databases and fails unless they agree.
func compareAnswers(ctx context.Context, postgres *pgx.Conn, clickHouseURL string) error {
	clickHouse, err := stack.OpenClickHouse(clickHouseURL)
	if err != nil {
		return err
	}
	defer func() { _ = clickHouse.Close() }()
	// The writes have left pages that an index-only scan would have to visit.
	if _, err := postgres.Exec(ctx, "VACUUM ANALYZE issues, namespaces"); err != nil {
		return fmt.Errorf("vacuum PostgreSQL before timing it: %w", err)
	}

	fmt.Printf("\nHow many issues lie anywhere below group %d, by state?\n", gitlab.BigGroup)
	want, err := showAnswer("PostgreSQL", postgresQuestion, func(sql string) (rows, error) { return postgres.Query(ctx, sql) })
	if err != nil {
		return err
	}
	got, err := showAnswer("ClickHouse", clickHouseQuestion, func(sql string) (rows, error) { return clickHouse.Query(ctx, sql) })
	if err != nil {
		return err
	}
	if got != want {
		return errors.New("the answers differ, which is a fault in Treeline; please report it with this output")
	}
	fmt.Println("\nThe answers agree.")
	return nil
}

func showAnswer(database, sql string, query func(sql string) (rows, error)) (counts stateCounts, err error) {
	times := make([]time.Duration, askings)
	for i := range times {
		start := time.Now()
		result, err := query(sql)
		if err == nil {
			counts, err = readCounts(result)
		}
		if err != nil {
			return counts, fmt.Errorf("ask %s: %w", database, err)
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	fmt.Printf("\n%s: %s open, %s closed, in %.1f ms (median of %d)\n  %s\n", database,
		grouped(int64(counts.open)), grouped(int64(counts.closed)), times[askings/2].Seconds()*1000, askings, sql)
	return counts, nil
}

// readCounts reads to the end, upon which both drivers close the result.
func readCounts(result rows) (counts stateCounts, err error) {
	for result.Next() {
		var state int16
		var count uint64
		switch scanErr := result.Scan(&state, &count); {
		case scanErr != nil:
			err = scanErr
		case state == 1:
			counts.open = count
		case state == 2:
			counts.closed = count
		default:
			err = fmt.Errorf("%d issues are in state %d, which nothing wrote", count, state)
		}
	}
	return counts, errors.Join(err, result.Err())
}

// grouped writes a count as 1,234,567.
func grouped(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
