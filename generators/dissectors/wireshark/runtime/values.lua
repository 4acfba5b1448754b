---- Reading values --------------------------------------------------------------------------------
--
-- Offsets count from 0, and `stop` is the offset behind the container that is being read. It may
-- lie beyond the data: a packet is malformed as soon as the bytes at hand prove it, and incomplete
-- if they run out first.

local byte = string.byte
local INCOMPLETE = {}
local PAST_END = "field runs past its container"

local function malformed(why, at)
    error({ why = why, at = at })
end

local function require_bytes(data, at, size, stop)
    if at + size > stop then malformed(PAST_END, at) end
    if at + size > #data then error(INCOMPLETE) end
end

local function unsigned(data, at, size, little)
    if size > 4 then
        local high = unsigned(data, little and at + 4 or at, size - 4, little)
        return joined(high, unsigned(data, little and at or at + size - 4, 4, little))
    end
    local value = 0
    for index = 1, size do
        value = value * 0x100 + data:byte(at + (little and size + 1 - index or index))
    end
    return value
end

local POWERS = {} -- of two; `^` is slow
for exponent = 0, 64 do
    POWERS[exponent] = 2 ^ exponent
end

-- One field of a number that is made of bit fields.
local function bit_field(word, part)
    local value
    if type(word) == "number" then
        value = word / POWERS[part.shift] % POWERS[part.width]
        if part.kind == "bool" then return value >= 1 end
        value = floor(value)
    else
        local high, low = halves(shift_right(word, part.shift))
        value = floor(low % 2 ^ part.width)
        if part.width > 32 then value = joined(floor(high % 2 ^ (part.width - 32)), low) end
    end
    if part.kind == "bool" then return value ~= 0 end
    return part.signed and as_signed(value, part.width) or value
end

-- By kind of node. Each gives a value, and the offset behind it.
local DECODERS = {}

function DECODERS.int(data, at, stop, node)
    local size = node.size
    local last = at + size
    if last > stop or last > #data then require_bytes(data, at, size, stop) end
    local value = size == 1 and byte(data, last) or unsigned(data, at, size, node.little)
    return node.signed and as_signed(value, 8 * size) or value, last
end

function DECODERS.bool(data, at, stop, node)
    local value, last = DECODERS.int(data, at, stop, node)
    return value ~= 0, last
end

local FRACTION_BITS = { [2] = 10, [4] = 23, [8] = 52 } -- by size

function DECODERS.float(data, at, stop, node)
    local word, last = DECODERS.int(data, at, stop, node)
    local digits = FRACTION_BITS[node.size]
    local bias = 2 ^ (8 * node.size - 2 - digits) - 1
    local fraction = bit_field(word, { shift = 0, width = digits }) / 2 ^ digits
    local exponent = bit_field(word, { shift = digits, width = 8 * node.size - 1 - digits })
    local value = (1 + fraction) * 2 ^ (exponent - bias)
    if exponent == 0 then
        value = fraction * 2 ^ (1 - bias)
    elseif exponent > 2 * bias then
        value = fraction == 0 and math.huge or math.abs(0 / 0)
    end
    return shift_right(word, 8 * node.size - 1) == 1 and -value or value, last
end

local function varint_size(data, at, stop, node)
    for size = 1, node.size do
        require_bytes(data, at, size, stop)
        if data:byte(at + size) < 0x80 then return size end
    end
    malformed(node.size == 4 and "five-byte varint" or "varint with too many bytes", at)
end

function DECODERS.varint(data, at, stop, node)
    local first = at < stop and byte(data, at + 1)
    if first and first < 0x80 and not node.signed then return first, at + 1 end
    local size, high, low = varint_size(data, at, stop, node), 0, 0
    for index = 1, size do -- from the highest group to the lowest
        low = low * 0x80 + data:byte(at + (node.high_first and index or size + 1 - index)) % 0x80
        if index == 1 and low == 0 and size > 1 and node.shortest_only then
            malformed("over-long varint", at)
        end
        high, low = high * 0x80 + floor(low / HALF), low % HALF
    end
    if high >= HALF then malformed("varint of over 64 bits", at) end
    local value = joined(high, low)
    if node.signed then value = bit_xor(shift_right(value, 1), 0 - low % 2) end -- zigzag
    return value, at + size
end

function DECODERS.text(data, at, stop, node)
    local is_cut = stop > #data
    local bytes = at < #data and data:sub(at + 1, is_cut and #data or stop) or ""
    local text = AS_UTF8[node.encoding](bytes, is_cut)
    if not text then
        malformed(("bad %s in %s"):format(node.encoding:upper(), node.name or "a constant"), at)
    end
    if is_cut then error(INCOMPLETE) end
    return node.strip and (text:match("^.*[^\0]") or "") or text, stop
end

-- Unless their value is needed, bytes are shown even if only some of them were captured.
function DECODERS.bytes(data, at, stop, node)
    if not (node.key or node.only) then return nil, stop end
    require_bytes(data, at, stop - at, stop)
    return data:sub(at + 1, stop), stop
end
