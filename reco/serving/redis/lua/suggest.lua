-- One node's suggestions. It only reads. Returns the ids' kind, then id, score, id, score ...
-- KEYS: the record, the node's edges. ARGV: the node, the edge keys' prefix, the cutoff, the limit.

local node, prefix, cutoff, limit = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local byte, tonumber = string.byte, tonumber

-- Lua's own `<` follows the server's locale.
local function bytes_before(a, b)
  for at = 1, math.min(#a, #b) do
    local x, y = byte(a, at), byte(b, at)
    if x ~= y then return x < y end
  end
  return #a < #b
end

-- As text, since a Lua number cannot hold every 64-bit integer.
local function integer_before(a, b)
  local negative = byte(a) == 45
  if negative ~= (byte(b) == 45) then return negative end
  if negative then a, b = b, a end
  if #a ~= #b then return #a < #b end
  return a < b
end

local before = id_kind == 'integer' and integer_before or bytes_before

-- As `reco suggest` stores a score, and so breaks ties: see `rounded` in kernels/totals.py.
local function stored(sum)
  local fraction, exponent = math.frexp(sum)
  return math.ldexp(math.floor(fraction * 2^24 + (0.5 + 648055 / 2^29)), exponent - 24)
end

local middles = redis.call('ZRANGE', KEYS[2], '0', '-1')

local scores = {}
for _, middle in ipairs(middles) do
  local key = prefix .. middle
  local edges = redis.pcall('ZRANGE', key, '0', '-1', 'WITHSCORES')
  if edges.err then return edges.err:find('WRONGTYPE') and wrong_type(key) or edges end
  for at = 1, #edges, 2 do
    local id = edges[at]
    scores[id] = (scores[id] or 0) + tonumber(edges[at + 1])
  end
end
scores[node] = nil
for _, middle in ipairs(middles) do scores[middle] = nil end

-- Numbers sort much faster than ids do, so find the score at the cut before ranking any id.
local passing = {}
cutoff = stored(cutoff)
for id, sum in pairs(scores) do
  local score = stored(sum)
  scores[id] = score
  if score > cutoff then passing[#passing + 1] = score end
end
if #passing == 0 then return {id_kind} end
table.sort(passing)
local count = math.min(limit, #passing)
local lowest = passing[#passing - count + 1]

local ranked = {}
for id, score in pairs(scores) do
  if score >= lowest then ranked[#ranked + 1] = id end
end
table.sort(ranked, function(a, b)
  if scores[a] ~= scores[b] then return scores[a] > scores[b] end
  return before(a, b)
end)

local reply = {id_kind}
for rank = 1, count do
  -- As text, since Redis would cut a Lua number to an integer.
  reply[2 * rank], reply[2 * rank + 1] = ranked[rank], string.format('%.17g', scores[ranked[rank]])
end
return reply
