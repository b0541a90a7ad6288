-- Goes before the scripts that replace and remove lists. KEYS[1] is the ledger; ARGV[1] the run.
-- A list's entry in the ledger is its 16-character fingerprint, then the run that wrote it.

local ledger, run = KEYS[1], ARGV[1]

-- Of a sorted set's length and ten best entries. Scores go in as doubles: the text of a score,
-- like DUMP's bytes, differs between server versions, and an upgrade must not disown every list.
local function fingerprint(key)
  local best = redis.call('ZRANGE', key, '0', '9', 'REV', 'WITHSCORES')
  for at = 2, #best, 2 do
    best[at] = struct.pack('>dI4', tonumber(best[at]), #best[at - 1])
  end
  return redis.sha1hex(redis.call('ZCARD', key) .. ':' .. table.concat(best)):sub(1, 16)
end

-- An entry alone proves nothing: its list may have expired, and another key taken the place.
local function is_ours(key, field)
  local entry = redis.call('HGET', ledger, field)
  return entry and type_of(key) == 'zset' and entry:sub(1, 16) == fingerprint(key)
end

local function overtaken()
  return refusal('run', 'another publish of this name has started, or ' .. quoted(ledger) ..
    ' was removed, so this one stopped. Every list is whole.')
end

