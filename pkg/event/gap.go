package event

// Gap is what a reader knows about records that it lost on one partition: 0
// for none, otherwise a version that all the lost records are older than.
//
// A reader with a gap keeps applying events but passes no mark on.
type Gap Version

// Lost is a gap whose end is not known until the next record is read.
const Lost Gap = -1

// After returns the gap once e, written in the given epoch, has been read.
// A sweep or an epoch that began after the loss makes the lost records irrelevant.
func (g Gap) After(e *Event, epoch Epoch) Gap {
	if g == Lost && e.Op != Sweep { // a sweep's version is older than its place in the log
		g = Gap(e.Version)
	}
	if g > 0 && (Version(epoch) >= Version(g) || e.Op == Sweep && e.Version >= Version(g)) {
		return 0
	}
	return g
}
