package report

import "time"

// clock builds a timeline without knowing its span: it merges steps as the span
// grows. Times may come in any order.
type clock struct {
	first, last time.Time
	width       int64          // of a step, in milliseconds
	steps       map[int64]Step // by Unix milliseconds over width
}

// wider returns the next round width. It is a multiple, so no step is split.
func wider(width int64) int64 {
	const second, minute, hour = 1000, 60_000, 3_600_000
	for _, round := range [...]int64{
		50, 100, 500, second, 5 * second, 10 * second, 30 * second,
		minute, 5 * minute, 10 * minute, 30 * minute, hour, 3 * hour,
	} {
		if round > width {
			return round
		}
	}
	return 2 * width
}

// reach extends the span to at.
func (c *clock) reach(at time.Time) {
	if at.IsZero() {
		return
	}
	if c.steps == nil {
		*c = clock{first: at, last: at, width: 10, steps: map[int64]Step{}}
	}
	c.first = earliest(c.first, at)
	if at.After(c.last) {
		c.last = at
	}
	for c.index(c.last)-c.index(c.first) >= maxSteps {
		width := wider(c.width)
		merged := map[int64]Step{}
		for i, step := range c.steps {
			j := i * c.width / width
			merged[j] = merged[j].plus(step)
		}
		c.width = width
		c.steps = merged
	}
}

func (c *clock) index(at time.Time) int64 { return at.UnixMilli() / c.width }

// count adds to the step of a time that has been reached.
func (c *clock) count(at time.Time, more Step) {
	if !at.IsZero() {
		i := c.index(at)
		c.steps[i] = c.steps[i].plus(more)
	}
}

func (c *clock) timeline() Timeline {
	line := Timeline{StepMillis: c.width, Steps: []Step{}}
	if len(c.steps) == 0 {
		return line
	}
	for i := c.index(c.first); i <= c.index(c.last); i++ {
		step := c.steps[i]
		step.Start = time.UnixMilli(i * c.width).UTC()
		line.Steps = append(line.Steps, step)
	}
	return line
}

func (s Step) plus(more Step) Step {
	return Step{Allowed: s.Allowed + more.Allowed, Denied: s.Denied + more.Denied, Audited: s.Audited + more.Audited}
}

func (s Step) total() int64 { return s.Allowed + s.Denied + s.Audited }

// peak returns the largest total of a step.
func (t Timeline) peak() (most int64) {
	for _, step := range t.Steps {
		most = max(most, step.total())
	}
	return most
}
