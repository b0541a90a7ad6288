-- Make this run the only one that may write under the name.
-- KEYS: the ledger, this run's draft. ARGV: the run.

local ledger, draft, run = KEYS[1], KEYS[2], ARGV[1]
local refused = check_record(ledger)
if refused then return refused end

local earlier = redis.call('HGET', ledger, 'run')
if earlier then redis.call('UNLINK', draft:sub(1, -#run - 1) .. earlier) end
redis.call('HSET', ledger, 'format', 'reco ' .. LAYOUT, 'run', run, 'sequence', 0)
redis.call('PERSIST', ledger)
