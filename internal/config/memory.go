package config

import (
	"math"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// largeInput is the size from which a policy's garbage is worth watching.
	largeInput = 1 << 20
	// memoryTarget leaves room under 512 MiB for the program's code, and for
	// what is allocated while the collector runs.
	memoryTarget = 416 << 20
)

// SpareMemory is told the size of an input. From the first large one on, the
// process collects garbage at memoryTarget: by default Go lets the heap double.
func SpareMemory(size int) {
	if size > largeInput {
		aimAtTarget()
	}
}

var aimAtTarget = sync.OnceFunc(func() {
	if debug.SetMemoryLimit(-1) != math.MaxInt64 {
		return // the user has set GOMEMLIMIT
	}
	debug.SetMemoryLimit(memoryTarget)
	go followUse()
})

// followUse keeps the limit an eighth above what is in use, until the process
// ends. A proxy whose connections need more would otherwise do little but collect.
func followUse() {
	use := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	for range time.Tick(time.Second) {
		metrics.Read(use)
		inUse := int64(use[0].Value.Uint64() + use[1].Value.Uint64())
		debug.SetMemoryLimit(max(memoryTarget, inUse+inUse/8))
	}
}
