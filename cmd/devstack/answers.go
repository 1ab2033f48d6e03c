package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	pb "treeline/schemas/treeline/v1"
	"treeline/test/gitlab"
)

// askings is how often each is asked; the median time is shown.
const askings = 9

// tune gives PostgreSQL what the benchmark does. The writes have left pages that an index-only scan would have to visit.
func (d *demo) tune(ctx context.Context) error {
	for _, sql := range []string{gitlab.BestIndexes, gitlab.BestSettings, "VACUUM ANALYZE", "CHECKPOINT"} {
		if _, err := d.postgres.Exec(ctx, sql); err != nil {
			return fmt.Errorf("tune PostgreSQL: %w", err)
		}
	}
	return nil
}

// compareAnswers puts the same questions to PostgreSQL and to the API, and fails unless they agree.
func compareAnswers(ctx context.Context, postgres *pgx.Conn, apiURL string) error {
	api, inGroup := pb.NewQueryServiceClient(http.DefaultClient, apiURL), fmt.Sprint("Anywhere below group ", gitlab.BigGroup)
	for _, q := range []struct {
		where string
		gitlab.Question
	}{
		{inGroup, gitlab.ByState(gitlab.InBigGroup)},
		{inGroup, gitlab.NewestOpen(gitlab.InBigGroup)},
		{"In the whole organization", gitlab.ByState(gitlab.InOrganization)},
	} {
		fmt.Printf("\n%s, as user %d may see them: %s\n", q.where, gitlab.Guest, q.Title)
		want, err := showAnswer("PostgreSQL", func() ([]string, error) { return q.Tuned.Ask(ctx, postgres) })
		if err != nil {
			return err
		}
		got, err := showAnswer("Treeline's API", func() ([]string, error) { return q.API(ctx, api) })
		if err != nil {
			return err
		}
		if !slices.Equal(got, want) {
			return errors.New("the answers differ, which is a fault in Treeline; please report it with this output")
		}
	}
	fmt.Println("\nThe answers agree.")
	return nil
}

func showAnswer(source string, ask func() ([]string, error)) (lines []string, err error) {
	times := make([]time.Duration, askings)
	for i := range times {
		start := time.Now()
		if lines, err = ask(); err != nil {
			return nil, fmt.Errorf("ask %s: %w", source, err)
		}
		times[i] = time.Since(start)
	}
	slices.Sort(times)
	shown := lines
	if len(lines) > 2 {
		shown = append(lines[:2:2], "...")
	}
	fmt.Printf("  %s, in %.1f ms (median of %d)\n    %s\n", source, times[askings/2].Seconds()*1000, askings, strings.Join(shown, "\n    "))
	return lines, nil
}

// grouped writes a count as 1,234,567.
func grouped(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
