---- The packet details ----------------------------------------------------------------------------

-- Wireshark gives up on a frame with a million items in its tree.
local MOST_INNER_PACKETS = 20000

local CONTINUATION = ProtoField.bytes("tbus.continuation", "Continuation", base.NONE,
    "The rest of a packet that could not be reassembled.")

local EXPERTS = {
    malformed = ProtoExpert.new("tbus.malformed", "Malformed packet",
        expert.group.MALFORMED, expert.severity.ERROR),
    incomplete = ProtoExpert.new("tbus.incomplete", "Incomplete packet",
        expert.group.UNDECODED, expert.severity.WARN),
    unlisted = ProtoExpert.new("tbus.unlisted", "Too many packets to list them all",
        expert.group.UNDECODED, expert.severity.NOTE),
}

-- The part of a range that was captured.
local function span(tvb, at, stop)
    local captured = tvb:len()
    at = math.min(at, captured)
    return tvb(at, math.min(stop, captured) - at)
end

local function name_of(packet)
    return packet.layout and packet.layout.name or "Unknown type"
end

local function add_number(tree, range, field, value)
    local node = tree:add(FIELDS[field.name], range, value)
    local name_field = CODE_NAME_FIELDS[field.name]
    if name_field and field.codes then
        local name = field.codes[value] or "Unknown"
        node:append_text(" (" .. name .. ")")
        node:add(name_field, range, name):set_generated()
    end
end

local add_packet

local function add_inner_packets(tree, tvb, packets)
    tree:append_text(": " .. #packets)
    for index = 1, math.min(#packets, MOST_INNER_PACKETS) do
        add_packet(tree, tvb, packets[index], packets[index].stop or packets[index].at + 1)
    end
    if #packets > MOST_INNER_PACKETS then tree:add_proto_expert_info(EXPERTS.unlisted) end
end

local function add_items(tree, tvb, items)
    for _, item in ipairs(items) do
        local field, range = item.field, span(tvb, item.at, item.stop)
        if field.kind == "uint" then
            add_number(tree, range, field, item.value)
        elseif field.kind == "string" then
            tree:add(FIELDS[field.name], range, without_nul(item.value))
        elseif field.kind == "properties" then
            add_items(tree:add(FIELDS[field.name], range), tvb, item.items)
        elseif field.kind == "packets" then
            add_inner_packets(tree:add(FIELDS[field.name], range), tvb, item.packets)
        elseif range:len() > 0 then
            tree:add(FIELDS[field.name], range)
        end
    end
end

-- Leaves the packet's subtree in `packet.tree`.
function add_packet(parent, tvb, packet, stop)
    local tree = parent:add(tbus, span(tvb, packet.at, stop)):append_text(", " .. name_of(packet))
    local header = tvb(packet.at, 1)
    tree:add(FIELDS.type, header)
    for _, flag in ipairs(packet.layout and packet.layout.flags or {}) do
        tree:add(FIELDS[flag.name], header, packet.flags[flag.title])
    end
    if packet.stop then
        local length = packet.stop - packet.body_at
        tree:add(FIELDS.length, span(tvb, packet.at + 1, packet.body_at), length)
    end
    add_items(tree, tvb, packet.items)
    if packet.fault then
        local fault = packet.fault
        local text = ("Malformed packet: %s, at byte %d"):format(fault.why, fault.at - packet.at)
        tree:add_tvb_expert_info(EXPERTS.malformed, span(tvb, fault.at, fault.at + 1), text)
    elseif packet.is_incomplete then
        tree:add_proto_expert_info(EXPERTS.incomplete, "Incomplete packet: " .. packet.cause)
    end
    packet.tree = tree
end

local function add_piece(parent, tvb, piece)
    if piece.packet then
        add_packet(parent, tvb, piece.packet, piece.stop)
    else
        local range = span(tvb, piece.at, piece.stop)
        parent:add(tbus, range):append_text(", Continuation"):add(CONTINUATION, range)
    end
end
