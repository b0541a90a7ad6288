-- Forget lists that this run did not write, and remove those that are still reco's.
-- KEYS: the ledger, then the lists. ARGV: the run, then their ledger fields. Returns how many went.

if redis.call('HGET', ledger, 'run') ~= run then return overtaken() end

local removed = 0
for at = 2, #KEYS do
  if is_ours(KEYS[at], ARGV[at]) then removed = removed + redis.call('UNLINK', KEYS[at]) end
  redis.call('HDEL', ledger, ARGV[at])
end
return removed
