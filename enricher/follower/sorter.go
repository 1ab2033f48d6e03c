package follower

import (
	"bytes"

	"treeline/enricher/port"
	"treeline/pkg/avro"
	"treeline/pkg/column"
	"treeline/pkg/event"
	"treeline/pkg/shortcut"
)

// sorter keeps an order. It stores each row's sort key, under which it leaves a tombstone when that changes.
// A record's key is the sort key, and its partition that of the row's own key, so both halves of a change reach one shard.
type sorter struct {
	order *shortcut.Order
	store port.Store
	out   *writer

	sortKey, row []byte
}

func (s *sorter) change(rowKey, recordKey []byte, row []column.Field, ev *event.Event) {
	old, partition := s.store.Get(rowKey), event.Partition(recordKey, s.out.partitions)
	if s.sortKey = s.sortKey[:0]; row != nil {
		s.sortKey = s.order.AppendKey(s.sortKey, row)
	}
	if old != nil && !bytes.Equal(old, s.sortKey) {
		key := s.startRow(old)
		s.row = append(s.row, make([]byte, len(s.order.Columns)-1)...) // a NULL is a zero byte
		s.out.write(partition, key, event.Event{Op: event.Delete, Version: ev.Version, Needs: ev.Needs, Tied: row != nil, Row: s.row})
	}
	if row == nil {
		s.store.Delete(rowKey)
		return
	}
	if !bytes.Equal(old, s.sortKey) {
		s.store.Set(rowKey, s.sortKey)
	}
	key := s.startRow(s.sortKey)
	for _, f := range row {
		s.row = append(s.row, f...)
	}
	s.out.write(partition, key, event.Event{Op: ev.Op, Version: ev.Version, LSN: ev.LSN, Needs: ev.Needs, Inexact: ev.Inexact, Row: s.row})
}

// startRow begins a row with its first field, which is also its record's key.
func (s *sorter) startRow(sortKey []byte) (recordKey []byte) {
	s.row = avro.AppendBytes(append(s.row[:0], avro.Present), sortKey)
	return s.row
}

func (s *sorter) flush() {}
