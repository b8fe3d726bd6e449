// The test module `suites` says what the cases are for.
package work

import (
	"os"
	"strconv"
	"testing"
)

var sink uint64

//go:noinline
func spin(rounds int) {
	for round := 0; round < rounds; round++ {
		sink = sink*31 + uint64(round)
	}
}

//go:noinline
func planted(rounds int) {
	for round := 0; round < rounds; round++ {
		sink = sink*33 + uint64(round)
	}
}

func BenchmarkSpin(b *testing.B) {
	extra, _ := strconv.Atoi(os.Getenv("PLANTED"))
	b.Run("small", func(b *testing.B) {
		spin(20000)
		b.ResetTimer()
		for i := 0; i < b.N; i++ {
			spin(1000)
			planted(extra)
		}
	})
	b.Run("large (10x)", func(b *testing.B) {
		for i := 0; i < b.N; i++ {
			spin(10000)
		}
	})
}

func Benchmark_prepared(b *testing.B) {
	for i := 0; i < b.N; i++ {
		b.StopTimer()
		spin(20000)
		b.StartTimer()
		spin(1000)
	}
}
