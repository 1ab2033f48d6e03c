package control

import (
	"strings"

	"treeline/pkg/progress"
)

const (
	heartbeatKey = "heartbeat"
	restPrefix   = "rest/"
)

var (
	heartbeats = newCodec[progress.Heartbeat]("heartbeat")
	rests      = newCodec[progress.Rest]("rest")
)

// HeartbeatRecord returns the key and value that store h on the checkpoint topic.
func HeartbeatRecord(h progress.Heartbeat) (key, value []byte, err error) {
	value, err = heartbeats.encode(&h)
	return []byte(heartbeatKey), value, err
}

// RestRecord returns the key and value that store a topic's rest on the checkpoint topic, or that withdraw it if r is nil.
func RestRecord(topic string, r *progress.Rest) (key, value []byte, err error) {
	if r != nil {
		value, err = rests.encode(r)
	}
	return []byte(restPrefix + topic), value, err
}

// DecodeHeartbeat returns nil for a record of the checkpoint topic that is no heartbeat.
func DecodeHeartbeat(key string, value []byte) (*progress.Heartbeat, error) {
	if key != heartbeatKey {
		return nil, nil
	}
	return heartbeats.decode(key, value)
}

// DecodeRest is the inverse of RestRecord. The topic is "" for a record of another kind.
func DecodeRest(key string, value []byte) (topic string, r *progress.Rest, err error) {
	topic, isRest := strings.CutPrefix(key, restPrefix)
	if !isRest {
		return "", nil, nil
	}
	if value != nil {
		r, err = rests.decode(key, value)
	}
	return topic, r, err
}
