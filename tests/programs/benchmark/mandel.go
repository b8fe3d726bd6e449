// Shares the rows of a Mandelbrot set among two goroutines, which allocate as they go.
package main

import (
	"fmt"
	"sync"
)

const size = 2400

func row(y int) []int {
	var counts []int
	for x := 0; x < size; x++ {
		c, z, n := complex(3*float64(x)/size-2, 2*float64(y)/size-1), 0i, 0
		for ; n < 1000 && real(z)*real(z)+imag(z)*imag(z) < 4; n++ {
			z = z*z + c
		}
		counts = append(counts, n)
	}
	return counts
}

func main() {
	var sums [2]int
	var group sync.WaitGroup
	for worker := range sums {
		group.Add(1)
		go func(worker int) {
			defer group.Done()
			for y := worker; y < size; y += len(sums) {
				for _, n := range row(y) {
					sums[worker] += n
				}
			}
		}(worker)
	}
	group.Wait()
	fmt.Println(sums)
}
