---- Requests and their responses ------------------------------------------------------------------
--
-- The only part that knows TBus packets by name. The first pass over the capture makes the links.
-- Later passes, which may visit frames in any order, look them up.

hooks.fields = {
    ProtoField.framenum("tbus.response_in", "Response in frame", base.NONE, frametype.RESPONSE),
    ProtoField.framenum("tbus.request_in", "Request in frame", base.NONE, frametype.REQUEST),
    ProtoField.relative_time("tbus.response_time", "Response time",
        "The time since the request, on this connection."),
}
local RESPONSE_IN, REQUEST_IN, RESPONSE_TIME = table.unpack(hooks.fields)

local senders -- by flow: its open requests, and whether it comes from a client
local exchanges -- by the place of a request or response in the capture

function hooks.init()
    senders, exchanges = {}, {}
end

local function sender_of(flow)
    senders[flow] = senders[flow] or { open = {} }
    return senders[flow]
end

-- REQ-3: a broker hands a responder the same number from different requesters.
local function request_key(packet_id, destination)
    return destination and packet_id .. " " .. destination or packet_id
end

local function open_exchange(values, pinfo, sender)
    -- REQ-9: the broker replaces a destination that a client wrote.
    local destination = not sender.is_client and values.response_destination
    local exchange = { request_frame = pinfo.number, began = pinfo.rel_ts }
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
    if packet.values.response then
        packet.tree:add(REQUEST_IN, exchange.request_frame):set_generated()
        packet.tree:add(RESPONSE_TIME, duration(exchange.seconds)):set_generated()
    elseif exchange.response_frame then
        packet.tree:add(RESPONSE_IN, exchange.response_frame):set_generated()
    end
end

function hooks.on_packet(packet, pinfo)
    local name, values = packet.layout.name, packet.values
    if name == "CONNECT" and not pinfo.visited then
        local flow, opposite = flows_of(pinfo)
        -- The pair of ports may have served an earlier connection.
        senders[flow], senders[opposite] = { open = {}, is_client = not values.broker_connect }, nil
    elseif name == "PUBLISH" and (values.request or values.response) and values.packet_id then
        local role = values.request and "request" or "response"
        local identity = request_key(values.packet_id, values.response_destination)
        local place = table.concat({ pinfo.number, packet.at, role, identity }, " ")
        if not pinfo.visited then
            local flow, opposite = flows_of(pinfo)
            exchanges[place] = values.request and open_exchange(values, pinfo, sender_of(flow))
                or close_exchange(values, pinfo, sender_of(opposite))
        end
        if exchanges[place] and packet.tree then add_links(packet, exchanges[place]) end
    end
    if not packet.inner then return end
    for _, inner in ipairs(packet.inner) do
        if inner.layout then hooks.on_packet(inner, pinfo) end
    end
end
