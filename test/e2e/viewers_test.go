package e2e

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	pb "treeline/schemas/treeline/v1"
)

// visit is one of the campaign's viewers, who asks for all the rows of one of docTables.
type visit struct {
	api    pb.QueryServiceClient
	oracle *oracle
	table  string
	user   int
}

var (
	errNoAnswer = errors.New("no answer")
	anyAge      = durationpb.New(time.Hour)
)

// view polls as a stranger, as users with access, and as those who have just lost it. It may get no answer, but never a wrong one.
func (c *campaign) view() func(context.Context) error {
	apis, random := []pb.QueryServiceClient{c.grpc()}, rand.New(rand.NewPCG(c.random.Uint64(), 0))
	if c.services["api2"] != nil {
		apis = append(apis, pb.NewQueryServiceClient(c.grpcTransport(), c.address("api2"), connect.WithGRPC()))
	}
	return func(stop context.Context) error {
		for ; stop.Err() == nil; time.Sleep(20 * time.Millisecond) {
			v := visit{oneOf(random, apis...), c.author.oracle, oneOf(random, docTables...), max(int(c.author.users.Load())-random.IntN(3*usersAtOnce), 0)}
			brief, cancel := context.WithTimeout(c.Context(), 2*time.Second)
			err := oneOf(random, v.listByKey, v.listByOrder, v.count)(brief)
			cancel()
			if err == nil {
				c.answers++
			} else if !errors.Is(err, errNoAnswer) {
				return fmt.Errorf("at %s: %w", time.Now().UTC().Format(time.RFC3339Nano), err)
			}
		}
		return nil
	}
}

func (v visit) viewer() map[string]string { return map[string]string{"user": strconv.Itoa(v.user)} }

func (v visit) listByKey(ctx context.Context) error { return v.list(ctx) }
func (v visit) listByOrder(ctx context.Context) error {
	return v.list(ctx, &pb.Order{Column: "rev", Descending: true})
}

func (v visit) list(ctx context.Context, order ...*pb.Order) error {
	page, err := v.api.List(ctx, &pb.ListRequest{View: "shown_" + v.table, Path: "1/", Viewer: v.viewer(), OrderBy: order, MaxStaleness: anyAge})
	if err != nil {
		return errNoAnswer
	}
	var rows []doc
	for _, row := range page.Rows {
		columns := textsOf(row)
		if _, shown := columns["weight"]; !shown {
			columns["weight"] = "absent"
		}
		delete(row.Fields, "body") // for the message
		d, fault := parseDoc(columns)
		rows, err = append(rows, d), errors.Join(err, fault)
	}
	if err = errors.Join(err, v.oracle.checkAnswer(v.table, v.user, page.AsOf.AsTime(), rows)); err != nil {
		return fmt.Errorf("%w\nin the page by %v: %.3000s", err, order, page)
	}
	return nil
}

// count groups by so much that each group is a row.
func (v visit) count(ctx context.Context) error {
	answer, err := v.api.Count(ctx, &pb.CountRequest{
		View: "shown_" + v.table, Path: "1/", Viewer: v.viewer(), GroupBy: []string{"id", "rev", "home", "confidential"}, Sum: []string{"weight"}, MaxStaleness: anyAge,
	})
	if err != nil {
		return errNoAnswer
	}
	var rows []doc
	for _, g := range answer.Groups {
		columns := textsOf(g.Key)
		columns["weight"] = g.Sums["weight"]
		d, fault := parseDoc(columns)
		err = errors.Join(err, fault)
		for range g.Count {
			rows = append(rows, v.oracle.withBody(v.table, d))
		}
	}
	if err = errors.Join(err, v.oracle.checkAnswer(v.table, v.user, answer.AsOf.AsTime(), rows)); err != nil {
		return fmt.Errorf("%w\nin the counts %.3000s", err, answer)
	}
	return nil
}

func textsOf(row *structpb.Struct) map[string]string {
	columns := map[string]string{}
	for name, value := range row.AsMap() {
		columns[name] = fmt.Sprintf("%.20v", value)
	}
	return columns
}
