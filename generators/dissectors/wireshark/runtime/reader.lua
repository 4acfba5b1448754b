---- Reading packets -------------------------------------------------------------------------------
--
-- Offsets count from 0, and `stop` is the offset behind the container that is being read. It may
-- lie beyond the data: a packet is malformed as soon as the bytes at hand prove it, and incomplete
-- if they run out first.

local INCOMPLETE = {}
local PAST_END = "field runs past its container"

local function malformed(why, at)
    error({ why = why, at = at })
end

local function require_bytes(data, at, size, stop)
    if at + size > stop then malformed(PAST_END, at) end
    if at + size > #data then error(INCOMPLETE) end
end

local function read_varint(data, at, stop)
    local value, weight = 0, 1
    for size = 1, VARINT_BYTES do
        require_bytes(data, at, size, stop)
        local byte = data:byte(at + size)
        value = VARINT_LOW_FIRST and value + byte % 0x80 * weight or value * 0x80 + byte % 0x80
        if byte < 0x80 then
            if size > 1 and value < weight then malformed("over-long varint", at) end
            return value, at + size
        end
        weight = weight * 0x80
    end
    malformed("five-byte varint", at)
end

-- Where the bytes behind a length begin and end.
local function read_block(data, at, stop)
    local size, first = read_varint(data, at, stop)
    if first + size > stop then malformed(PAST_END, at) end
    return first, first + size
end

-- An item is what the tree shows of a field.
local function record(packet, items, field, at, stop, value)
    local item = { field = field, at = at, stop = stop, value = value }
    items[#items + 1] = item
    packet.values[field.name] = value
    return item
end

-- By kind of field. Each records an item, and gives the offset behind it.
local READERS = {}

function READERS.uint(data, at, stop, field, packet, items)
    require_bytes(data, at, field.size, stop)
    local value = 0
    for index = 1, field.size do
        value = value * 0x100 + data:byte(at + (BIG_ENDIAN and index or field.size + 1 - index))
    end
    return record(packet, items, field, at, at + field.size, value).stop
end

function READERS.string(data, at, stop, field, packet, items)
    local first, last = read_block(data, at, stop)
    local text = data:sub(first + 1, last)
    if not is_utf8(text, last > #data) then malformed("bad UTF-8 in " .. field.name, first) end
    require_bytes(data, first, last - first, stop)
    return record(packet, items, field, first, last, text).stop
end

function READERS.bytes(_, at, stop, field, packet, items)
    return record(packet, items, field, at, stop).stop
end

local function allowed_property(field, id, at)
    for _, property in ipairs(field.allowed) do
        if property.id == id then return property end
    end
    if PROPERTY_TITLES[id] then malformed("property not allowed: " .. PROPERTY_TITLES[id], at) end
    malformed(("unknown property 0x%02X"):format(id), at)
end

function READERS.properties(data, start, stop, field, packet, items)
    local at, last = read_block(data, start, stop)
    local block = record(packet, items, field, start, last)
    block.items = {}
    while at < last do
        require_bytes(data, at, 1, last)
        local property = allowed_property(field, data:byte(at + 1), at)
        if packet.values[property.name] then
            malformed("repeated property " .. PROPERTY_TITLES[property.id], at)
        end
        at = READERS[property.kind](data, at + 1, last, property, packet, block.items)
    end
    for _, property in ipairs(field.allowed) do
        local is_required = property.required and property.required(packet.flags)
        if is_required and not packet.values[property.name] then
            malformed("missing property " .. PROPERTY_TITLES[property.id], start)
        end
    end
    return last
end

-- Why the first byte is malformed, if it is.
local function read_header(header, packet)
    local number, reserved = math.floor(header / TYPE_UNIT), header % TYPE_UNIT
    local layout = LAYOUTS[number]
    if not layout then return "reserved type " .. number end
    packet.layout = layout
    for _, flag in ipairs(layout.flags) do
        local is_set = header % (2 * flag.mask) >= flag.mask
        packet.flags[flag.title] = is_set
        if is_set then reserved = reserved - flag.mask end
    end
    if reserved ~= 0 then return "reserved flag bit" end
    if layout.forbidden and layout.forbidden(packet.flags) then
        return "flags that conflict: " .. layout.conflict
    end
end

local function new_packet(at)
    return { at = at, flags = {}, values = {}, items = {} }
end

local function fill_packet(data, stop, packet, excluded)
    require_bytes(data, packet.at, 1, stop)
    local fault = read_header(data:byte(packet.at + 1), packet)
    if excluded and packet.layout and excluded[packet.layout.name] then
        malformed(("a %s is not allowed here"):format(packet.layout.name), packet.at)
    end
    -- The length comes first: it tells where the stream goes on after a bad first byte too.
    packet.body_at, packet.stop = read_block(data, packet.at + 1, stop)
    if fault then malformed(fault, packet.at) end
    local at = packet.body_at
    for _, field in ipairs(packet.layout.body) do
        if not field.when or field.when(packet.flags) then
            at = READERS[field.kind](data, at, packet.stop, field, packet, packet.items)
        end
    end
    if at < packet.stop then malformed("bytes left over", at) end
    if at > #data then error(INCOMPLETE) end
end

function READERS.packets(data, at, stop, field, packet, items)
    packet.inner = {}
    record(packet, items, field, at, stop).packets = packet.inner
    while at < stop do
        require_bytes(data, at, 1, stop)
        local inner = new_packet(at)
        packet.inner[#packet.inner + 1] = inner
        fill_packet(data, stop, inner, field.excluded)
        at = inner.stop
    end
    return stop
end

-- As much of the packet at `at` as can be read, with a `fault` or `is_incomplete` if not all.
local function read_packet(data, at)
    local packet = new_packet(at)
    local is_whole, problem = pcall(fill_packet, data, math.huge, packet)
    if problem == INCOMPLETE then
        packet.is_incomplete = true
    elseif type(problem) == "table" then
        packet.fault = problem
    elseif not is_whole then
        error(problem, 0)
    end
    packet.is_whole = is_whole
    return packet
end
