-- Add to the weights of edges. The first call settles whether the graph's ids are integers.
-- KEYS: the record, then each edge's source.
-- ARGV: the ids' kind, one id that is no integer or '', the weight, then each edge's target.

if not id_kind then
  redis.call('HSET', KEYS[1], 'format', 'reco ' .. LAYOUT, 'ids', ARGV[1])
elseif id_kind == 'integer' and ARGV[2] ~= '' then
  return refusal('input', "this graph's ids are integers, and " .. quoted(ARGV[2]) ..
    ' is not one. For text ids, start a graph under another name.')
end
for at = 2, #KEYS do
  redis.call('ZINCRBY', KEYS[at], ARGV[3], ARGV[at + 2])
end
