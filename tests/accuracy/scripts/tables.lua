local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end

local numbers, state = {}, 1
for i = 1, 100000 do
  state = state * 48271 % 2147483647
  numbers[i] = state
end
table.sort(numbers)

local points, distance = {}, 0
for i = 1, 400000 do
  points[i % 100 + 1] = { x = i * 0.5, y = i % 7 }
  local point = points[i % 100 + 1]
  distance = distance + math.sqrt(point.x * point.x + point.y * point.y)
end
print(fibonacci(29), numbers[1], distance)
