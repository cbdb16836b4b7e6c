-- Each call from Rust into Lua costs more than a step within it. So a row comes in as one string,
-- and only what the script has changed goes back.

local byte, sub, unpack, clone = string.byte, string.sub, string.unpack, table.clone
local next, rawget = next, rawget
local NONE, ZERO = {}, byte("0")

return function(schema, tableName, names)
  local indexes, width = {}, 2 * #names
  for index, name in names do indexes[name] = index end

  -- `packed` starts with its own format, two characters to a column. "c0" leaves a value to `others`.
  local function image(packed, others)
    if not packed then return nil end
    local values, row = { unpack(sub(packed, 1, width), packed, width + 1) }, clone(indexes)
    for index, name in names do
      row[name] = if byte(packed, 2 * index) == ZERO then (others or NONE)[index] else values[index]
    end
    return row
  end

  -- With copies of its images, which the script cannot reach.
  local function change(op, user, packedBefore, othersBefore, packedAfter, othersAfter)
    local before, after = image(packedBefore, othersBefore), image(packedAfter, othersAfter)
    return { op = op, schema = schema, table = tableName, user = user, before = before, after = after },
      before and clone(before), after and clone(after)
  end

  -- The values that differ by name, and the indexes of those that have become nil.
  local function differences(row, copy)
    local changed, cleared = nil, nil
    for name, value in next, row do
      if value ~= copy[name] then
        changed = changed or {}
        changed[name] = value
      end
    end
    for name in next, copy do
      if rawget(row, name) == nil then
        cleared = cleared or {}
        cleared[#cleared + 1] = indexes[name]
      end
    end
    return changed, cleared
  end

  return indexes, change, differences
end
