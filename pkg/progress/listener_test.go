package progress

import "testing"

func TestAHeartbeatVouchesOnlyForWhatRestsAndIsWhole(t *testing.T) {
	var l Listener
	l.HearRest("a", &Rest{TopicID: "A", Mark: 10, Whole: true})
	l.HearRest("b", &Rest{TopicID: "B", Mark: 11})
	l.HearHeartbeat(Heartbeat{Sequence: 20, AsOf: 200, Sum: 10})
	first := l.Voucher()
	if !first.Covers("A", 10) || first.Covers("A", 9) || first.Covers("B", 11) || first.Covers("C", 20) {
		t.Errorf("the voucher is %+v", first)
	}

	if ended := l.HearRest("a", nil); ended.Sequence != 20 || !ended.Covers("A", 10) {
		t.Errorf("the rest ended with %+v, want the heartbeat before", ended)
	}
	l.HearHeartbeat(Heartbeat{Sequence: 30, AsOf: 300})
	if now := l.Voucher(); now.Sequence != 30 || now.Covers("A", 10) || !first.Covers("A", 10) {
		t.Errorf("after a write the voucher is %+v, and the first one %+v", now, first)
	}
}

func TestAHeartbeatIsIgnoredAfterCompactionHasTakenARest(t *testing.T) {
	var l Listener
	l.HearRest("a", &Rest{TopicID: "A", Mark: 10, Whole: true})
	l.HearHeartbeat(Heartbeat{Sequence: 20, Sum: 10})
	l.HearHeartbeat(Heartbeat{Sequence: 40, Sum: 30}) // the topic was written, and rests at 30
	if v := l.Voucher(); v.Sequence != 20 {
		t.Errorf("the voucher is %+v, though the topic was written", v)
	}
	l.HearRest("a", &Rest{TopicID: "A", Mark: 50, Whole: true})
	l.HearHeartbeat(Heartbeat{Sequence: 60, Sum: 50})
	if v := l.Voucher(); v.Sequence != 60 || v.Covers("A", 30) || !v.Covers("A", 50) {
		t.Errorf("the voucher is %+v once the rests are known again", v)
	}
}
