-- The clock is read at calls from Lua, at turns of a loop and at steps of a pattern. These library
-- functions could otherwise work for hours between two of those.

local MAX_COMPARISONS = 500_000_000
local string, table, error, rawget, type = string, table, error, rawget, type

for _, name in { "find", "gmatch", "gsub", "match", "split" } do
  local search = string[name]
  string[name] = function(text, pattern, ...)
    if type(text) == "string" and type(pattern) == "string" and #text * #pattern > MAX_COMPARISONS then
      error("the lengths of the text and the pattern multiply to over 500,000,000. Search a part of the text")
    end
    return search(text, pattern, ...)
  end
end

local function isLess(a, b) return a < b end

-- A library function that is given as the callback would never pass through Lua.
for name, default in { sort = isLess, foreach = false, foreachi = false } do
  local iterate = table[name]
  table[name] = function(list, callback)
    callback = callback or default
    return iterate(list, callback and function(a, b) return callback(a, b) end)
  end
end

-- The same goes for one that is given as `__eq`.
local find = table.find
function table.find(list, wanted, start)
  if type(wanted) ~= "table" and type(wanted) ~= "userdata" then return find(list, wanted, start) end
  for index = start or 1, math.huge do
    local value = rawget(list, index)
    if value == nil then return nil end
    if value == wanted then return index end
  end
end
