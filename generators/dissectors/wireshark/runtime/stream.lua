---- Cutting the stream into packets ---------------------------------------------------------------
--
-- A piece is a range of the data, with its `packet` unless it continues one that began earlier.
-- The cuts depend on the data alone, because TCP needs the same answer in every pass.

local MOST_BYTES_SEARCHED = 0x10000

-- One packet can be read from noise by chance; one with a plausible successor hardly ever.
local function is_boundary(data, at)
    if not LAYOUTS[math.floor(data:byte(at + 1) / TYPE_UNIT)] then return false end
    local packet = read_packet(data, at)
    if not packet.is_whole then return false end
    if packet.stop == #data then return true end
    local successor = read_packet(data, packet.stop)
    return successor.layout ~= nil and not successor.fault
end

local function next_boundary(data, from)
    for at = from, math.min(#data - 1, from + MOST_BYTES_SEARCHED) do
        if is_boundary(data, at) then return at end
    end
    return #data
end

-- Whether the length of a malformed packet leads to the end of the data, or to another packet.
local function is_framed(data, packet)
    if not packet.stop or packet.stop > #data then return false end
    return packet.stop == #data or not read_packet(data, packet.stop).fault
end

-- Why the rest of an incomplete packet will not be waited for, if it will not.
local function obstacle(tvb, pinfo, packet)
    if tvb:len() < tvb:reported_len() then
        return "the frame was cut short in the capture"
    elseif pinfo.can_desegment == 0 then
        return "TCP does not reassemble this segment"
    elseif packet.stop and packet.stop - packet.at > tbus.prefs.max_packet then
        return counted(packet.stop - packet.at, "byte") .. " are more than tbus.max_packet"
    end
end

-- `is_adrift`: the data may begin inside a packet. Gives the pieces, and whether the next data may.
local function cut(tvb, pinfo, is_adrift)
    local data, pieces, at = tvb:raw(), {}, 0
    while at < #data do
        local packet = read_packet(data, at)
        local piece = { at = at, stop = packet.stop, packet = packet }
        if packet.is_incomplete then
            packet.cause = obstacle(tvb, pinfo, packet)
            if not packet.cause then
                pinfo.desegment_offset = at
                pinfo.desegment_len = packet.stop and packet.stop - #data
                    or DESEGMENT_ONE_MORE_SEGMENT
                break
            end
            piece.stop, is_adrift = #data, true
        elseif packet.is_whole or is_framed(data, packet) then
            is_adrift = false
        else
            piece.stop = next_boundary(data, at + 1)
            if is_adrift then piece.packet = nil end
            is_adrift = is_adrift or (packet.stop or 0) > #data
        end
        pieces[#pieces + 1] = piece
        at = piece.stop
    end
    return pieces, is_adrift or #data < tvb:reported_len()
end

local adrift_flows, adrift_frames

local function forget_streams()
    adrift_flows, adrift_frames = {}, {}
end

-- Names for this direction of the connection, and for the opposite one.
local function flows_of(pinfo)
    local source = tostring(pinfo.net_src) .. " " .. pinfo.src_port
    local destination = tostring(pinfo.net_dst) .. " " .. pinfo.dst_port
    return source .. " " .. destination, destination .. " " .. source
end

local function pieces_of(tvb, pinfo, flow)
    if not pinfo.visited and adrift_flows[flow] then adrift_frames[pinfo.number] = true end
    local pieces, is_adrift = cut(tvb, pinfo, adrift_frames[pinfo.number])
    if not pinfo.visited then adrift_flows[flow] = is_adrift or nil end
    return pieces
end
