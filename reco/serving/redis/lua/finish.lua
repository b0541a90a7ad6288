-- Record what the name now holds. KEYS: the ledger. ARGV: the run, the result's recipe.
-- The ledger never expires, even with --ttl: the volatile-* policies would then evict it.

if redis.call('HGET', ledger, 'run') ~= run then return overtaken() end
redis.call('HSET', ledger, 'recipe', ARGV[2])
