-- The benchmark's script: sorts, and calls.
local numbers = {}
for i = 1, 8000 do numbers[i] = i * 7919 % 10007 end
table.sort(numbers)

local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
print(numbers[4000], fibonacci(20))
