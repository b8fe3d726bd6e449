counts = Hash.new(0)
File.foreach("words.txt").first(20_000).each { |line| line.split.each { |word| counts[word] += 1 } }
puts counts.sort_by { |word, count| [-count, word] }.first(3).inspect
puts (1..300_000).map { |n| n * n % 1009 }.select(&:even?).sum
