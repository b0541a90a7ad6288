-- Goes before the live graph's scripts. KEYS[1] is the graph's record; any others are nodes' edges.

local function wrong_type(key)
  return refusal('input', 'the key ' .. quoted(key) .. ' holds a ' .. type_of(key) ..
    ", where the graph keeps a sorted set. Move it, or choose another name.")
end

-- All is checked before the first write, since Redis does not undo a script that fails.
local refused = check_record(KEYS[1])
if refused then return refused end
for at = 2, #KEYS do
  local found = type_of(KEYS[at])
  if found ~= 'zset' and found ~= 'none' then return wrong_type(KEYS[at]) end
end

local id_kind = redis.call('HGET', KEYS[1], 'ids')

