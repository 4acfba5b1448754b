---- The packet details ----------------------------------------------------------------------------
--
-- A `view` is what one packet is shown from: the `tvb`, how many of its bytes were `captured`, and
-- for how many more items of lists there is `room`.

-- Wireshark gives up on a frame with a million items in its tree.
local MOST_LIST_ITEMS = 20000

local CONTINUATION = ProtoField.bytes(NAME .. ".continuation", "Continuation", base.NONE,
    "The rest of a packet that could not be reassembled.")

local EXPERTS = {
    malformed = ProtoExpert.new(NAME .. ".malformed", "Malformed packet",
        expert.group.MALFORMED, expert.severity.ERROR),
    incomplete = ProtoExpert.new(NAME .. ".incomplete", "Incomplete packet",
        expert.group.UNDECODED, expert.severity.WARN),
    bad_payload = ProtoExpert.new(NAME .. ".bad_payload", "Payload does not fit its declaration",
        expert.group.PROTOCOL, expert.severity.WARN),
    unlisted = ProtoExpert.new(NAME .. ".unlisted", "Too many items to list them all",
        expert.group.UNDECODED, expert.severity.NOTE),
}

local add -- a tree's method of that name, which Wireshark is slow to look up

-- The part of a range that was captured. Without a `stop`, all that follows.
local function span(view, at, stop)
    local captured = view.captured
    if at > captured then at = captured end
    if not stop or stop > captured then stop = captured end
    return view.tvb(at, stop - at)
end

local function name_of(packet)
    return packet.layout and packet.layout.name or "Unknown type"
end

-- By kind of node. Each adds an item to a tree.
local ADDERS = {}

local function add_items(tree, view, items)
    local tvb, captured, at, stop, range = view.tvb, view.captured, nil, nil, nil
    for index = 1, #items do
        local item = items[index]
        if item.at ~= at or item.stop ~= stop then -- bit fields share their range
            at, stop = item.at, item.stop
            range = stop and stop <= captured and tvb(at, stop - at) or span(view, at, stop)
        end
        ADDERS[item.node.kind](tree, view, item, range)
    end
end

local HEADING = proto.description .. ", "

local function add_packet(parent, view, packet, range)
    local tree = add(parent, proto, range, HEADING .. name_of(packet))
    if VARIANT_FIELD then add(tree, VARIANT_FIELD, range, packet.variant.name):set_generated() end
    add_items(tree, view, packet)
    if packet.fault then
        local fault = packet.fault
        local text = ("Malformed packet: %s, at byte %.0f"):format(fault.why, fault.at - packet.at)
        tree:add_tvb_expert_info(EXPERTS.malformed, span(view, fault.at, fault.at + 1), text)
    elseif packet.is_incomplete then
        tree:add_proto_expert_info(EXPERTS.incomplete, "Incomplete packet: " .. packet.cause)
    end
end

function ADDERS.message(tree, view, packet, range)
    add_packet(tree, view, packet, packet.stop and range or span(view, packet.at, packet.at + 1))
end

function ADDERS.int(tree, _, item, range)
    local node, value = item.node, item.value
    local field = node.field
    if node.add == "add" then return add(tree, field, range) end -- the field has a mask
    if node.add then return tree:add_le(field, range) end
    if WIDE_FIELDS[field] then
        local high, low = halves(value)
        value = WIDE_FIELDS[field].new(low, high)
    end
    local added = add(tree, field, range, value)
    if node.codes and CODE_NAME_FIELDS[field] then
        local name = node.codes[item.value] or "Unknown"
        added:append_text(" (" .. name .. ")")
        add(added, CODE_NAME_FIELDS[field], range, name):set_generated()
    end
end

function ADDERS.bool(tree, _, item, range)
    add(tree, item.node.field, range, item.value)
end

function ADDERS.text(tree, _, item, range)
    add(tree, item.node.field, range, without_nul(item.value))
end

function ADDERS.computed(tree, _, item, range)
    local node, value = item.node, item.value
    if node.is_number then
        local high, low = halves(value)
        if high < -HALF / 2 or high >= HALF / 2 then return end -- no field is wider than 64 bits
        value = Int64.new(low, high)
    elseif type(value) == "string" then
        value = without_nul(value)
    end
    add(tree, node.field, range, value):set_generated()
end

function ADDERS.bytes(tree, view, item, range)
    if item.at < item.stop and item.at < view.captured then add(tree, item.node.field, range) end
end

function ADDERS.group(tree, view, item, range)
    add_items(add(tree, item.node.field, range), view, item)
end

function ADDERS.payload(parent, view, payload, range)
    local tree, fault = add(parent, payload.node.field, range), payload.fault
    add_items(tree, view, payload)
    if fault then
        local text = ("Bad payload: %s, at byte %.0f"):format(fault.why, fault.at - payload.at)
        tree:add_tvb_expert_info(EXPERTS.bad_payload, span(view, fault.at, fault.at + 1), text)
    end
end

function ADDERS.note(tree, _, item)
    add(tree, item.node.field, item.value):set_generated()
end

function ADDERS.list(parent, view, list, range)
    local node = list.node
    local tree = node.field and add(parent, node.field, range) or add(parent, range, node.title)
    tree:append_text(": " .. #list)
    for _, item in ipairs(list) do
        if view.room == 0 then return tree:add_proto_expert_info(EXPERTS.unlisted) end
        view.room = view.room - 1
        ADDERS[item.node.kind](tree, view, item, span(view, item.at, item.stop))
    end
end

ADDERS.varint, ADDERS.float, ADDERS.sized = ADDERS.int, ADDERS.bool, ADDERS.group

local function add_piece(parent, view, piece)
    add = add or parent.add
    local range = span(view, piece.at, piece.stop)
    if piece.packet then
        add_packet(parent, view, piece.packet, range)
    else
        add(add(parent, proto, range, HEADING .. "Continuation"), CONTINUATION, range)
    end
end
