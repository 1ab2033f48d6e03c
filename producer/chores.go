package producer

import (
	"log/slog"
	"slices"

	"treeline/pkg/forget"
	"treeline/pkg/kafka"
)

// chores does what the janitor of the producer's topics asks for. It keeps no state.
type chores struct {
	log     *slog.Logger
	tables  []*table
	topics  *topics
	loads   *loads
	catalog *catalog
}

// ownTopics also takes the control topic, which has no owner, if the source is postgres.
func (s Service) ownTopics(tableTopics []string) map[string]kafka.Layout {
	layouts := map[string]kafka.Layout{s.Config.CheckpointTopic(): kafka.State, s.Config.DeadLetterTopic(): kafka.State}
	if s.Config.Source == "" {
		layouts[s.Config.ControlTopic()] = kafka.State
	}
	for _, name := range tableTopics {
		layouts[name] = kafka.Data
	}
	return layouts
}

// tendTopics tells the brake and the janitor which tables the producer has.
func (p *producer) tendTopics(tables []*table) {
	var names []string
	for _, t := range tables {
		names = append(names, p.Config.TableTopic(t.rules.Name))
	}
	layouts := p.ownTopics(names)
	p.brake.SetTopics(layouts)
	var topics []forget.Topic
	for name, layout := range layouts {
		topic := forget.Topic{Name: name, Layout: layout}
		if layout == kafka.Data {
			topic.Judge = forget.Events(p.Registry.Lookup)
		}
		topics = append(topics, topic)
	}
	p.janitor.SetTopics(topics)
}

func (c *chores) do(chore forget.Chore) {
	i := slices.IndexFunc(c.tables, func(t *table) bool { return t.topic.Name == chore.Topic })
	if i < 0 {
		return // the table has been let go
	}
	t := c.tables[i]
	c.topics.needMark(t) // which is also the nudge
	chore.Erase(func(partition int32, key []byte) { c.topics.erase(t, partition, key) })
	if chore.Outdated && t.Whole() && t.SetAside == 0 {
		c.log.Info("reading the table again, so that a dropped column's values leave its topic", "table", t.Name)
		c.loads.reread(t, c.catalog.now())
	}
}
