local tcp_ports = DissectorTable.get("tcp.port")
local ports = tostring(DEFAULT_PORT)
tcp_ports:add(ports, tbus)

function tbus.prefs_changed()
    if ports == tbus.prefs.port then return end
    if ports ~= "" then tcp_ports:remove(ports, tbus) end
    ports = tbus.prefs.port
    if ports ~= "" then tcp_ports:add(ports, tbus) end
end
