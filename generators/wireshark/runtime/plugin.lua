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

tbus.fields = values_of(FIELDS, CODE_NAME_FIELDS, LINK_FIELDS, { CONTINUATION })
tbus.experts = values_of(EXPERTS)

tbus.prefs.port = Pref.range("TCP ports", tostring(DEFAULT_PORT),
    "The ports of brokers, such as 6000,6010-6019.", 0xFFFF)
tbus.prefs.max_packet = Pref.uint("Largest packet to reassemble", 16 * 1024 * 1024,
    "A packet that announces more bytes is shown as incomplete, and not waited for.")

function tbus.init()
    forget_streams()
    forget_requests()
end

function tbus.dissector(tvb, pinfo, tree)
    local flow, opposite = flows_of(pinfo)
    local pieces = pieces_of(tvb, pinfo, flow)
    for _, piece in ipairs(pieces) do
        add_piece(tree, tvb, piece)
        local packet = piece.packet
        if packet and packet.layout and not packet.fault then
            link(packet, pinfo, flow, opposite)
        end
    end
    if #pieces > 0 then show_summary(pinfo, pieces) end
    return tvb:len()
end

local tcp_ports = DissectorTable.get("tcp.port")
local ports = tostring(DEFAULT_PORT)
tcp_ports:add(ports, tbus)

function tbus.prefs_changed()
    if ports == tbus.prefs.port then return end
    if ports ~= "" then tcp_ports:remove(ports, tbus) end
    ports = tbus.prefs.port
    if ports ~= "" then tcp_ports:add(ports, tbus) end
end
