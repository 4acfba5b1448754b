---- Choosing a variant ----------------------------------------------------------------------------
--
-- A protocol whose two sides or whose versions differ has a variant for each. A packet is tried
-- with those that its sender may use, and the first that can read it gives its meaning. The others
-- that cannot read it are ruled out for the rest of the connection.
--
-- The first pass over the capture notes for each frame what had been ruled out before it. Later
-- passes, which may visit frames in any order, start from that note.

local HAS_VERSIONS = false
for _, variant in ipairs(VARIANTS) do
    for _, other in ipairs(VARIANTS) do
        local is_apart = variant.sender and other.sender and variant.sender ~= other.sender
        if other ~= variant and not is_apart then HAS_VERSIONS = true end
    end
end

-- It tells apart connections that use one pair of ports, if Wireshark builds a tree for the frame.
local tcp_stream = HAS_VERSIONS and Field.new("tcp.stream")

-- Sets of variants that are ruled out. A set is never changed, so that frames can share it.
local NONE = {}
local out_by_connection, out_before_frame, out_by_now

local function forget_variants()
    out_by_connection, out_before_frame = {}, {}
end

-- Names for this direction of the connection, and for the opposite one.
local function flows_of(pinfo)
    local source = ("%s %d"):format(tostring(pinfo.net_src), pinfo.src_port)
    local destination = ("%s %d"):format(tostring(pinfo.net_dst), pinfo.dst_port)
    return source .. " " .. destination, destination .. " " .. source
end

local function connection_of(pinfo)
    local flow, opposite = flows_of(pinfo)
    local stream = tcp_stream()
    return (flow < opposite and flow or opposite) .. " " .. (stream and stream.value or "")
end

-- The server has the port for which TCP chose this dissector. Nil if both ends have it.
local function sender_in(pinfo)
    if pinfo.src_port == pinfo.dst_port then return nil end
    return pinfo.match_uint == pinfo.dst_port and "client" or "server"
end

local function ruled_out_before(pinfo)
    local mark = NAME .. "_has_variants"
    if pinfo.private[mark] then return out_by_now end -- TCP calls again for the same frame
    pinfo.private[mark] = "yes"
    if not pinfo.visited then
        out_before_frame[pinfo.number] = out_by_connection[connection_of(pinfo)]
    end
    return out_before_frame[pinfo.number] or NONE
end

-- The variants that the sender of this frame may use.
local function variants_in(pinfo)
    if not VARIANTS[2] then return VARIANTS end
    out_by_now = HAS_VERSIONS and ruled_out_before(pinfo) or NONE
    local sender, variants = sender_in(pinfo), {}
    for _, variant in ipairs(VARIANTS) do
        local may_send = not (sender and variant.sender) or variant.sender == sender
        if may_send and not out_by_now[variant] then variants[#variants + 1] = variant end
    end
    return variants
end

-- Gives the variants that are left after a whole packet.
local function rule_out(pinfo, variants, packet)
    if not packet.readers or #packet.readers == #variants then return variants end
    local sender, ruled_out = sender_in(pinfo), {}
    for _, variant in ipairs(variants) do
        if sender or not variant.sender then ruled_out[variant] = true end
    end
    for _, variant in ipairs(packet.readers) do
        ruled_out[variant] = nil
    end
    for variant in pairs(out_by_now) do
        ruled_out[variant] = true
    end
    out_by_now = ruled_out
    if HAS_VERSIONS and not pinfo.visited then
        out_by_connection[connection_of(pinfo)] = ruled_out
    end
    return packet.readers
end

local function progress(packet)
    return packet.is_incomplete and math.huge or packet.fault.at
end

-- A whole packet has the variants that can read it as its `readers`, if there was a choice. If none
-- can, this gives the attempt that got furthest.
local function read_as_any(data, at, variants)
    if not variants[2] then return read_packet(data, at, variants[1]) end
    local readers, whole, furthest = {}, nil, nil
    for _, variant in ipairs(variants) do
        local packet = read_packet(data, at, variant)
        if packet.is_whole then
            readers[#readers + 1], whole = variant, whole or packet
        elseif not furthest or progress(packet) > progress(furthest) then
            furthest = packet
        end
    end
    if whole then whole.readers = readers end
    return whole or furthest
end
