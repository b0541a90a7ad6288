-- Let the ledger expire just after its last list. KEYS: the ledger. ARGV: the run, the seconds or 0.

if redis.call('HGET', ledger, 'run') ~= run then return overtaken() end
if ARGV[2] ~= '0' then redis.call('EXPIRE', ledger, ARGV[2]) end
