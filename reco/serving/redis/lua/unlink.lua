-- Remove edges. KEYS: the record, then each edge's source. ARGV: each edge's target.

for at = 2, #KEYS do
  redis.call('ZREM', KEYS[at], ARGV[at - 1])
end
