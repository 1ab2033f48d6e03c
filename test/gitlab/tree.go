package gitlab

import (
	"math/rand/v2"
	"slices"
)

// namespace is the ids from a root down to a namespace, which is the last.
type namespace []int64

func (n namespace) id() int64 { return n[len(n)-1] }

// parent returns nil for a root.
func (n namespace) parent() *int64 {
	if len(n) == 1 {
		return nil
	}
	return &n[len(n)-2]
}

// minRoots keeps the second largest root smaller than BigGroup.
const minRoots = 10

// growTree lays out groups, numbered from BigGroup, and then the projects' own
// namespaces. BigGroup gets its share of each, the first project among them;
// the other roots share the rest unevenly.
func growTree(size Size, seed int64) (groups, projects []namespace) {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	next := BigGroup
	below := func(parent namespace) namespace {
		next++
		return append(slices.Clone(parent), next-1)
	}
	// families holds, for each root, that root and the groups below it.
	families := make([][]namespace, max(minRoots, size.Groups/20))
	place := func(i int) (root int, child namespace) {
		if i%size.OneIn != 0 {
			draw := random.Float64()
			root = 1 + int(draw*draw*float64(len(families)-1))
		}
		return root, below(families[root][random.IntN(len(families[root]))])
	}

	for root := range families {
		group := below(nil)
		families[root] = []namespace{group}
		groups = append(groups, group)
	}
	for i := range size.Groups - len(families) {
		root, group := place(i)
		families[root] = append(families[root], group)
		groups = append(groups, group)
	}
	for i := range size.Projects {
		_, project := place(i)
		projects = append(projects, project)
	}
	return groups, projects
}
