---- Reading packets -------------------------------------------------------------------------------

local function new_packet(at, variant, node)
    -- The nils reserve room, so that the table need not grow with each of its first items and keys.
    return {
        nil, nil, nil, nil, nil, nil, nil, nil,
        node = node, at = at, variant = variant,
        values = { a = nil, b = nil, c = nil, d = nil, e = nil, f = nil, g = nil, h = nil },
        layout = nil, stop = nil, is_whole = nil,
    }
end

local function read_tag(data, stop, packet)
    local frame = packet.variant.frame
    local node = frame.tag
    if not node then return 0 end
    local at, before = packet.at, frame.before_tag
    if before[1] then at = read_nodes(data, at, stop, before, packet, packet) end
    local word, last = DECODERS[node.kind](data, at, stop, node)
    return node.bits and bit_field(word, node.bits) or word, last
end

local function read_layout(data, stop, packet, excluded)
    local tag, tag_end = read_tag(data, stop, packet)
    local layout = packet.variant.layouts[tag]
    if not layout then malformed(packet.variant.frame.unknown .. decimal(tag), packet.at) end
    packet.layout = layout
    if excluded and excluded[layout.name] then
        -- Its fields as far as the tag are shown. Reading on could nest without end.
        pcall(read_nodes, data, packet.at, tag_end or packet.at, layout.content, packet, packet)
        packet.is_excluded = true
        malformed(("a %s is not allowed here"):format(layout.name), packet.at)
    end
    local last = read_nodes(data, packet.at, stop, layout.content, packet, packet)
    if last > #data then error(INCOMPLETE) end
    packet.stop = last
end

-- Where the packet ends, by the header that all packets share. Nil if that has no size.
local function read_frame(data, stop, header)
    local frame = header.variant.frame
    local at = read_nodes(data, header.at, stop, frame.header, header, header)
    if not frame.size then return nil end
    return block_end(at, frame.size(header.values), stop, header.at + frame.size_at)
end

-- A packet that cannot be read to its end may still have a header that tells where the stream goes
-- on. Gives the problem to report: one in that header comes before any other.
local function read_header_alone(data, stop, packet, problem)
    local header = new_packet(packet.at, packet.variant)
    local is_read, result = pcall(read_frame, data, stop, header)
    local shown_to = #packet == 0 and packet.at or packet[#packet].stop or math.huge
    for _, item in ipairs(header) do
        local is_tag = item.node.codes
        if item.at >= shown_to and (is_read or is_tag) then packet[#packet + 1] = item end
    end
    if not is_read then return result end
    packet.stop = result
    if problem == INCOMPLETE and result and result <= #data then
        return { why = PAST_END, at = packet.at }
    end
    return problem
end

-- Gives nil, or INCOMPLETE, or the fault.
local function fill_packet(data, stop, packet, excluded)
    local is_whole, problem = pcall(read_layout, data, stop, packet, excluded)
    if is_whole then return nil end
    if type(problem) == "table" and not packet.is_excluded then
        problem = read_header_alone(data, stop, packet, problem)
    end
    if type(problem) ~= "table" then error(problem, 0) end -- a mistake in this file
    return problem
end

function READERS.message(data, at, stop, node, packet, parent)
    require_bytes(data, at, 1, stop)
    local inner = new_packet(at, packet.variant, node)
    parent[#parent + 1] = inner
    packet.inner = packet.inner or {}
    packet.inner[#packet.inner + 1] = inner
    local problem = fill_packet(data, stop, inner, node.excluded)
    if problem then error(problem) end
    return inner.stop
end

-- Adds to `parent` what the item `bytes` holds, read as one of PAYLOADS. If it does not fit, that
-- is the `fault` of the new item alone.
local function read_payload(data, bytes, node, parent)
    local payload = add_item(parent, node, bytes.at, bytes.stop)
    payload.values = {}
    local is_read, result =
        pcall(read_nodes, data, bytes.at, bytes.stop, node.content, payload, payload)
    if is_read then
        if result < bytes.stop then payload.fault = { why = "bytes left over", at = result } end
    elseif type(result) ~= "table" then
        error(result, 0) -- a mistake in this file
    elseif result ~= INCOMPLETE then
        payload.fault = result
    end
end

-- As much of the packet at `at` as can be read, with a `fault` or `is_incomplete` if not all.
local function read_packet(data, at, variant)
    local packet = new_packet(at, variant)
    local problem = fill_packet(data, math.huge, packet)
    if problem == INCOMPLETE then
        packet.is_incomplete = true
    elseif problem then
        packet.fault = problem
    else
        packet.is_whole = true
    end
    return packet
end
