---- Reading the nodes of a layout -----------------------------------------------------------------
--
-- An item is what the packet details show of a node: its range, and its value or a list of the
-- items in it. A packet is an item too.

-- By kind of node. Each adds its items to `parent`, and gives the offset behind what it has read.
local READERS = {}

local function read_nodes(data, at, stop, nodes, packet, parent)
    for index = 1, #nodes do
        local node = nodes[index]
        at = READERS[node.kind](data, at, stop, node, packet, parent)
    end
    return at
end

local function add_item(parent, node, at, stop, value)
    local item = { node = node, at = at, stop = stop, value = value }
    parent[#parent + 1] = item
    return item
end

local function read_value(data, at, stop, node, packet, parent)
    local value, last = DECODERS[node.kind](data, at, stop, node)
    if node.key then packet.values[node.key] = value end
    if node.field then
        parent[#parent + 1] = { node = node, at = at, stop = last, value = value }
    end
    if node.only and value ~= node.only[1] then malformed(node.why, at) end
    if node.carries and last > at then
        packet.carried = packet.carried or {}
        add_item(packet.carried, node, at, last)
    end
    return last
end

for kind in pairs(DECODERS) do
    READERS[kind] = read_value
end

-- The values of a word's parts. Those of a single byte are worked out only once.
local function split_word(node, word)
    local split = {}
    for index, part in ipairs(node.parts) do
        split[index] = bit_field(word, part)
    end
    if node.size == 1 then node[word] = split end
    return split
end

function READERS.bits(data, at, stop, node, packet, parent)
    local word, last = DECODERS.int(data, at, stop, node)
    local split = node[word] or split_word(node, word)
    local parts, values, fault = node.parts, packet.values, nil
    for index = 1, #parts do
        local part, value = parts[index], split[index]
        if part.key then values[part.key] = value end
        if part.field then
            parent[#parent + 1] = { node = part, at = at, stop = last, value = value }
        end
        if part.only and value ~= part.only[1] then fault = fault or part.why end
    end
    if fault then malformed(fault, at) end
    if not node.checks then return last end
    for _, check in ipairs(node.checks) do
        if not check.test(values) then malformed(check.why, at) end
    end
    return last
end

function READERS.computed(_, at, _, node, packet, parent)
    local value = node.value(packet.values) or false
    packet.values[node.key] = value
    if node.field then add_item(parent, node, at, at, value) end
    return at
end

function READERS.check(data, at, stop, node, packet, parent)
    local last = node.content and read_nodes(data, at, stop, node.content, packet, parent) or at
    if node.test(packet.values) then return last end
    malformed(node.why, node.content and at or packet.at)
end

function READERS.optional(data, at, stop, node, packet, parent)
    if at >= stop then return at end
    return read_nodes(data, at, stop, node.content, packet, parent)
end

function READERS.when(data, at, stop, node, packet, parent)
    if not node.test(packet.values) then return at end
    return read_nodes(data, at, stop, node.content, packet, parent)
end

function READERS.switch(data, at, stop, node, packet, parent)
    local value = node.on(packet.values) or false
    local case = node.cases[node.case_of[value] or node.default]
    if not case then
        local spell = node.is_number and decimal or type(value) == "string" and quoted or tostring
        malformed("no case for " .. spell(value), at)
    end
    return read_nodes(data, at, stop, case, packet, parent)
end

function READERS.group(data, at, stop, node, packet, parent)
    local group = add_item(parent, node, at)
    group.stop = read_nodes(data, at, stop, node.content, packet, group)
    return group.stop
end

-- Where `size` bytes from `first` end. A fault is reported `at` the field that gave the size.
local function block_end(first, size, stop, at)
    if size < 0 then malformed("a length of " .. decimal(size), at) end
    local last = first + size
    if last > stop then malformed(PAST_END, at) end
    return last
end

local function find_terminator(data, at, stop, terminator)
    local found = at < #data and data:find(terminator, at + 1, true)
    while found and (found - 1 - at) % #terminator ~= 0 do
        found = data:find(terminator, found + 1, true)
    end
    if found and found - 1 + #terminator <= stop then return found - 1 end
    if stop > #data then error(INCOMPLETE) end
    malformed(PAST_END, at)
end

function READERS.sized(data, at, stop, node, packet, parent)
    local first, prefix, last = at, node.prefix, nil
    if prefix then
        local size
        size, first = DECODERS[prefix.kind](data, at, stop, prefix)
        last = block_end(first - (prefix.surplus or 0), rounded(size), stop, at)
        if last < first then malformed("a length of " .. decimal(last - first), at) end
        if prefix.field then add_item(parent, prefix, at, first, size) end
    elseif node.size then
        last = block_end(at, node.size(packet.values), stop, at)
    else
        last = find_terminator(data, at, stop, node.terminator)
    end
    -- Where the header has no size, this is all that is known of the packet's end.
    if last > #data then packet.least_stop = math.max(packet.least_stop or 0, last) end
    if node.field then parent = add_item(parent, node, at, last) end
    at = read_nodes(data, first, last, node.content, packet, parent)
    if at < last and not node.padded then malformed("bytes left over", at) end
    return node.terminator and last + #node.terminator or last
end

function READERS.aligned(data, first, stop, node, packet, parent)
    local at = read_nodes(data, first, stop, node.content, packet, parent)
    return block_end(at, (first - at) % node.modulus, stop, at)
end

function READERS.list(data, start, stop, node, packet, parent)
    local at, prefix, values = start, node.prefix, packet.values
    local count = node.count and node.count(values)
    if prefix then
        count, at = DECODERS[prefix.kind](data, start, stop, prefix)
        if prefix.field then add_item(parent, prefix, start, at, count) end
        count = rounded(count)
    end
    if count and count < 0 then malformed("a length of " .. decimal(count), start) end
    local runs_to_end = not (count or node.is_last)
    local list = add_item(parent, node, at, runs_to_end and stop or nil)
    for _ = 1, count or math.huge do
        if runs_to_end and at >= stop then break end
        if at > #data then error(INCOMPLETE) end
        for _, key in ipairs(node.keys) do
            values[key] = nil
        end
        local last = read_nodes(data, at, stop, node.content, packet, list)
        if last == at then malformed("an item of no bytes", at) end
        at = last
        if node.is_last and node.is_last(values) then break end
    end
    list.stop = at
    return at
end

local function allowed_property(node, id, at)
    for _, property in ipairs(node.allowed) do
        if property.id == id then return property end
    end
    if PROPERTY_TITLES[id] then malformed("property not allowed: " .. PROPERTY_TITLES[id], at) end
    local number = type(id) == "number" and ("0x%02X"):format(id) or decimal(id)
    malformed("unknown property " .. number, at)
end

-- `block` is the item for all the properties. It also notes, by node, which of them have come.
function READERS.properties(data, at, stop, node, packet, block)
    while at < stop do
        local id, first = DECODERS.int(data, at, stop, node.id)
        local property = allowed_property(node, id, at)
        if block[property] then malformed("repeated property " .. PROPERTY_TITLES[id], at) end
        block[property] = true
        at = read_nodes(data, first, stop, property.content, packet, block)
    end
    local allowed = node.allowed
    for index = 1, #allowed do
        local property = allowed[index]
        if property.required and not block[property] and property.required(packet.values) then
            malformed("missing property " .. PROPERTY_TITLES[property.id], block.at)
        end
    end
    return at
end
