package verify

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func smallPile(t *testing.T, dir string) *pile {
	buffer, group := bufferBytes, groupBytes
	bufferBytes, groupBytes = 64, 1000
	t.Setenv("TMPDIR", dir)
	p := newPile()
	t.Cleanup(func() { p.close(); bufferBytes, groupBytes = buffer, group })
	return p
}

func TestPileKeepsKeysTogetherInSmallGroups(t *testing.T) {
	const keys, tags, crowd = 20_000, 3, 5000
	dir := t.TempDir()
	p := smallPile(t, dir)
	for tag := range tags {
		for k := range keys {
			p.add(entry{[]byte(strconv.Itoa(k)), tag - 2, []byte(strconv.Itoa(k + tag))})
		}
	}
	for range crowd { // no division makes this group small
		p.add(entry{key: []byte("crowded")})
	}
	if files, err := os.ReadDir(dir); len(files) > 0 || err != nil || p.size == 0 {
		t.Fatalf("%d bytes were written, and a kill would leave %v (%v)", p.size, files, err)
	}

	seen := 0
	err := p.groups(func(entries []entry) {
		counts := map[string]int{}
		for _, e := range entries {
			counts[string(e.key)]++
			if k, err := strconv.Atoi(string(e.key)); err == nil && string(e.value) != strconv.Itoa(k+e.tag+2) {
				t.Fatalf("key %s, tag %d has the value %s", e.key, e.tag, e.value)
			}
		}
		for k, n := range counts {
			if seen++; k == "crowded" && n != crowd || k != "crowded" && n != tags {
				t.Fatalf("a group has %d entries of key %s", n, k)
			}
		}
		if len(counts) > 50 {
			t.Fatalf("a group has %d keys", len(counts))
		}
	})
	if err != nil || seen != keys+1 {
		t.Fatalf("saw %d keys: %v", seen, err)
	}
}

func TestPileWithoutRoom(t *testing.T) {
	p := smallPile(t, filepath.Join(t.TempDir(), "absent"))
	p.add(entry{key: make([]byte, bufferBytes)})
	if err := p.groups(func([]entry) { t.Error("an incomplete pile was read") }); err == nil || !strings.Contains(err.Error(), "TMPDIR") {
		t.Fatal(err)
	}
}
