-- Put the draft in a list's place. Returns 1, or 0 if someone else's key is there.
-- KEYS: the ledger, the draft, the list.
-- ARGV: the run, the seconds to live or 0, the lists before this one, its length, its ledger field.
--
-- A full server refuses a script only at its first write, and only if that write takes memory.
-- Here the first is always to the draft and takes none, so the script never stops half-way.

local draft, list = KEYS[2], KEYS[3]
local ttl, sequence, length, field = ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5]

local state = redis.call('HMGET', ledger, 'run', 'sequence')
-- Commands are sent without waiting for replies. If an earlier one was refused, the draft may lack
-- members, or still hold another list's.
if state[1] ~= run or state[2] ~= sequence or redis.call('ZCARD', draft) ~= length then
  redis.call('UNLINK', draft)
  if state[1] ~= run then return overtaken() end
  return refusal('run', 'part of a list was evicted before it could be put in place. ' ..
    'Every list is whole. Free some memory, and publish again.')
end

if redis.call('EXISTS', list) == 1 and not is_ours(list, field) then
  redis.call('UNLINK', draft)
  redis.call('HINCRBY', ledger, 'sequence', '1')
  return 0
end

local entry = fingerprint(draft) .. run
if ttl ~= '0' then redis.call('EXPIRE', draft, ttl) end
redis.call('RENAME', draft, list)
redis.call('HSET', ledger, field, entry, 'sequence', sequence + 1)
return 1
