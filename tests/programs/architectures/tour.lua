-- A little of each part of Lua: tables, strings, floats, errors, coroutines and files.
local numbers, state = {}, 1
for i = 1, 2000 do
  state = state * 48271 % 2147483647
  numbers[i] = state
end
table.sort(numbers)
print(numbers[1], numbers[#numbers], math.sin(1), 2 ^ 0.5, 7 // -2, 1e308 * 10)

local text = table.concat(numbers, " ")
print(#text, select(2, text:gsub("7%d", string.reverse)), ("%a %g %q"):format(0.1, 1 / 3, "\n"))
print(pcall(error, "thrown"))
for value in coroutine.wrap(function() for i = 1, 3 do coroutine.yield(i * i) end end) do
  io.write(value, " ")
end

local file = io.tmpfile()
file:write(text):seek("set")
print(file:read("n", "n"))
