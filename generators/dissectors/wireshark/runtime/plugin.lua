---- The plugin ------------------------------------------------------------------------------------

local function values_of(...)
    local values = {}
    for _, group in ipairs({ ... }) do
        for _, value in pairs(group) do
            values[#values + 1] = value
        end
    end
    return values
end

proto.fields = values_of(FIELDS, CODE_NAME_FIELDS, hooks.fields, { CONTINUATION })
proto.experts = values_of(EXPERTS)

proto.prefs.port = Pref.range("TCP ports", tostring(DEFAULT_PORT),
    "The ports of servers, such as 6000,6010-6019.", 0xFFFF)
proto.prefs.max_packet = Pref.uint("Largest packet to reassemble", 16 * 1024 * 1024,
    "A packet that announces more bytes is shown as incomplete, and not waited for.")

function proto.init()
    forget_streams()
    forget_variants()
    if hooks.init then hooks.init() end
end

-- If the other protocol's dissector is not loaded, its packets stay bytes.
local function dissect_carried(packet, tvb, pinfo, tree)
    for _, item in ipairs(packet.carried or {}) do
        local dissector = Dissector.get(item.node.carries)
        if dissector then
            pinfo.private[summary_mark(item.node.carries)] = "yes" -- so that it adds to ours
            dissector:call(tvb(item.at, item.stop - item.at):tvb(), pinfo, tree)
        end
    end
    for _, inner in ipairs(packet.inner or {}) do
        dissect_carried(inner, tvb, pinfo, tree)
    end
end

local tls_ports = DissectorTable.get("tls.port")
tls_ports:add_for_decode_as(proto)

-- Whether it begins a TLS record that holds exactly one ClientHello (RFC 8446, 4 and 5.1).
local function is_client_hello(data, tvb)
    return data:find("^\22\3...\1\0..\3") and tvb(3, 2):uint() == tvb(7, 2):uint() + 4
end

local function dissect(tvb, pinfo, tree)
    local data = tvb:raw()
    if is_client_hello(data, tvb) then
        -- Declined, the connection goes to Wireshark's TLS, which hands back what it decrypts.
        tls_ports:add(pinfo.match_uint, proto)
        return 0
    end
    local pieces, captured = pieces_of(tvb, data, pinfo), #data
    for index = 1, hooks.on_packet and #pieces or 0 do
        local packet = pieces[index].packet
        if packet and packet.layout and not packet.fault then
            hooks.on_packet(packet, pinfo, data)
        end
    end
    if #pieces > 0 then show_summary(pinfo, pieces) end
    for index = 1, #pieces do
        local piece = pieces[index]
        add_piece(tree, { tvb = tvb, captured = captured, room = MOST_LIST_ITEMS }, piece)
        local packet = piece.packet
        if packet and packet.is_whole and (packet.carried or packet.inner) then
            dissect_carried(packet, tvb, pinfo, tree)
        end
    end
    return captured
end
proto.dissector = dissect

local tcp_ports = DissectorTable.get("tcp.port")
local ports = tostring(DEFAULT_PORT)
tcp_ports:add(ports, proto)

function proto.prefs_changed()
    if ports == proto.prefs.port then return end
    if ports ~= "" then tcp_ports:remove(ports, proto) end
    ports = proto.prefs.port
    if ports ~= "" then tcp_ports:add(ports, proto) end
end
