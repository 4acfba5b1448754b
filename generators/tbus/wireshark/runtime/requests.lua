---- Requests and their responses ------------------------------------------------------------------
--
-- The first pass over the capture makes the links. Later passes, which may visit frames in any
-- order, look them up.

hooks.fields = {
    ProtoField.framenum("tbus.response_in", "Response in frame", base.NONE, frametype.RESPONSE),
    ProtoField.framenum("tbus.request_in", "Request in frame", base.NONE, frametype.REQUEST),
    ProtoField.relative_time("tbus.response_time", "Response time",
        "The time since the request, on this connection."),
}
local RESPONSE_IN = { kind = "note", field = hooks.fields[1] }
local REQUEST_IN = { kind = "note", field = hooks.fields[2] }
local RESPONSE_TIME = { kind = "note", field = hooks.fields[3] }

local senders -- by flow: its open requests, and whether it comes from a client
local exchanges -- by the place of a request or response in the capture

function hooks.init()
    senders, exchanges = {}, {}
end

local function sender_of(flow)
    senders[flow] = senders[flow] or { open = {} }
    return senders[flow]
end

-- REQ-3: a broker hands a responder the same number from different requesters. In Lua 5.2, `..`
-- would spell the number as a float, which is slower than `%d`.
local function request_key(packet_id, destination)
    return destination and ("%d "):format(packet_id) .. destination or packet_id
end

local function open_exchange(values, pinfo, sender)
    -- REQ-9: the broker replaces a destination that a client wrote.
    local destination = not sender.is_client and values.response_destination
    local exchange = { request_frame = pinfo.number, began = pinfo.rel_ts, topic = values.topic }
    sender.open[request_key(values.packet_id, destination)] = exchange
    return exchange
end

local function close_exchange(values, pinfo, requester)
    local key = request_key(values.packet_id, values.response_destination)
    if not requester.open[key] then key = request_key(values.packet_id) end
    local exchange = requester.open[key]
    if exchange then
        requester.open[key] = nil
        exchange.response_frame, exchange.seconds = pinfo.number, pinfo.rel_ts - exchange.began
    end
    return exchange
end

local function duration(seconds)
    local sign = seconds < 0 and -1 or 1
    local nanoseconds = math.floor(math.abs(seconds) * 1e9 + 0.5)
    return NSTime.new(sign * math.floor(nanoseconds / 1e9), sign * (nanoseconds % 1000000000))
end

local function add_links(packet, exchange)
    local at = packet.at
    if packet.values.response then
        add_item(packet, REQUEST_IN, at, at, exchange.request_frame)
        add_item(packet, RESPONSE_TIME, at, at, duration(exchange.seconds))
    elseif exchange.response_frame then
        add_item(packet, RESPONSE_IN, at, at, exchange.response_frame)
    end
end

function hooks.on_packet(packet, pinfo, data)
    local name, values, exchange = packet.layout.name, packet.values, nil
    if name == "CONNECT" and not pinfo.visited then
        local flow, opposite = flows_of(pinfo)
        -- The pair of ports may have served an earlier connection.
        senders[flow], senders[opposite] = { open = {}, is_client = not values.broker_connect }, nil
    elseif name == "PUBLISH" and (values.request or values.response) and values.packet_id then
        local role = values.request and "request" or "response"
        local place = ("%d %d %s %d "):format(pinfo.number, packet.at, role, values.packet_id)
            .. (values.response_destination or "")
        if not pinfo.visited then
            local flow, opposite = flows_of(pinfo)
            exchanges[place] = values.request and open_exchange(values, pinfo, sender_of(flow))
                or close_exchange(values, pinfo, sender_of(opposite))
        end
        exchange = exchanges[place]
    end
    if HAS_DECLARATIONS and name == "PUBLISH" then
        local topic = values.topic or exchange and exchange.topic
        if topic then read_declared(data, packet, topic) end
    end
    if exchange then add_links(packet, exchange) end
    if not packet.inner then return end
    for _, inner in ipairs(packet.inner) do
        if inner.layout then hooks.on_packet(inner, pinfo, data) end
    end
end
