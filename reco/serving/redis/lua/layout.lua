-- Goes before every script, after a line that sets LAYOUT.

-- A reply that server.py raises as an InputError ('input') or a RunError ('run').
local function refusal(fault, words)
  return redis.error_reply('RECO ' .. fault .. ' ' .. words .. '\t')
end

local function quoted(key)
  return "'" .. key:gsub('%c', '?') .. "'"
end

local function type_of(key)
  return redis.call('TYPE', key).ok
end

-- A refusal, unless the key is absent or is one of reco's hashes in a layout that this reco knows.
local function check_record(key)
  local found = type_of(key)
  if found == 'none' then return nil end
  local format = found == 'hash' and redis.call('HGET', key, 'format') or ''
  local version = tonumber(format:match('^reco (%d+)$') or '')
  if not version then
    return refusal('input', 'the key ' .. quoted(key) .. ' holds a ' .. found ..
      ' that reco did not write. Move it, or choose another name.')
  elseif version > LAYOUT then
    return refusal('input', 'the key ' .. quoted(key) .. ' has layout version ' .. version ..
      ', and this reco knows up to version ' .. LAYOUT .. '. Upgrade reco.')
  end
end

