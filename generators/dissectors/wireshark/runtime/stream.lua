---- Cutting the stream into packets ---------------------------------------------------------------
--
-- A piece is a range of the data, with its `packet` unless it continues one that began earlier.
-- TCP needs the same cuts in every pass, so they depend only on the data and on notes by frame.

local MOST_BYTES_SEARCHED = 0x10000

-- One packet can be read from noise by chance; one with a plausible successor hardly ever.
local function is_boundary(data, at, variants)
    for _, variant in ipairs(variants) do
        local packet = new_packet(at, variant)
        if pcall(read_layout, data, math.huge, packet) then
            if packet.stop == #data then return true end
            local successor = read_packet(data, packet.stop, variant)
            if successor.layout and not successor.fault then return true end
        end
    end
    return false
end

local function next_boundary(data, from, variants)
    for at = from, math.min(#data - 1, from + MOST_BYTES_SEARCHED) do
        if is_boundary(data, at, variants) then return at end
    end
    return #data
end

-- Whether the length of a malformed packet leads to the end of the data, or to another packet.
local function is_framed(data, packet, variants)
    if not packet.stop or packet.stop > #data then return false end
    return packet.stop == #data or not read_as_any(data, packet.stop, variants).fault
end

-- Why the rest of an incomplete packet cannot be waited for, or nil if it can.
local function why_not_wait(tvb, pinfo, packet)
    if tvb:len() < tvb:reported_len() then
        return "the frame was cut short in the capture"
    elseif pinfo.can_desegment == 0 then
        return "TCP does not reassemble this segment"
    end
    local size = (packet.stop or math.max(packet.least_stop or 0, tvb:len())) - packet.at
    if (packet.stop or not packet.variant.frame.size) and size > proto.prefs.max_packet then
        return ("%s are more than %s.max_packet"):format(counted(size, "byte"), NAME)
    end
end

-- The data may begin inside a packet if `is_unaligned`. Gives the pieces, and whether the next may.
local function cut(tvb, data, pinfo, is_unaligned)
    local pieces, at = {}, 0
    local variants = variants_in(pinfo)
    while at < #data do
        local packet = read_as_any(data, at, variants)
        local piece = { at = at, stop = packet.stop, packet = packet }
        if packet.is_incomplete then
            packet.cause = why_not_wait(tvb, pinfo, packet)
            if not packet.cause then
                pinfo.desegment_offset = at
                -- Asking for `least_stop` would be faster, but if that ends inside a segment and is
                -- not enough, TCP repeats or loses packets.
                pinfo.desegment_len = packet.stop and packet.stop - #data
                    or DESEGMENT_ONE_MORE_SEGMENT
                break
            end
            piece.stop, is_unaligned = #data, true
        elseif packet.is_whole or is_framed(data, packet, variants) then
            variants, is_unaligned = rule_out(pinfo, variants, packet), false
        else
            piece.stop = next_boundary(data, at + 1, variants)
            if is_unaligned then piece.packet = nil end
            is_unaligned = is_unaligned or (packet.stop or 0) > #data
        end
        pieces[#pieces + 1] = piece
        at = piece.stop
    end
    return pieces, is_unaligned or #data < tvb:reported_len()
end

-- The flows whose next data may begin inside a packet, and the frames in which that was so.
local unaligned_flows, unaligned_frames

local function forget_streams()
    unaligned_flows, unaligned_frames = {}, {}
end

local function pieces_of(tvb, data, pinfo)
    -- Asking `pinfo` is slow, and in most captures both tables stay empty.
    local flow = next(unaligned_flows) and not pinfo.visited and flows_of(pinfo)
    if flow and unaligned_flows[flow] then unaligned_frames[pinfo.number] = true end
    local was_unaligned = next(unaligned_frames) and unaligned_frames[pinfo.number]
    local pieces, is_unaligned = cut(tvb, data, pinfo, was_unaligned)
    if flow or is_unaligned and not pinfo.visited then
        unaligned_flows[flow or flows_of(pinfo)] = is_unaligned or nil
    end
    return pieces
end
