package main

func square(x int) int { return x * x }

func main() {
	total := 0
	for i := 0; i < 10; i++ {
		total += square(i)
	}
	println(total)
}
