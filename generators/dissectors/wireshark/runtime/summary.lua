---- The Info column -------------------------------------------------------------------------------

local MOST_SUMMARIES = 5

local function listed(things, summarize)
    local parts = {}
    for index = 1, math.min(#things, MOST_SUMMARIES) do
        parts[index] = summarize(things[index])
    end
    if #things > #parts then parts[#parts + 1] = ("and %d more"):format(#things - #parts) end
    return table.concat(parts, ", ")
end

local packet_summary

local function append_items(words, items)
    for _, item in ipairs(items) do
        local field, value = item.field, item.value
        if field.kind == "properties" then
            append_items(words, item.items)
        elseif field.kind == "packets" then
            words[#words + 1] = "{" .. listed(item.packets, packet_summary) .. "}"
        elseif field.kind == "bytes" then
            words[#words + 1] = "(" .. counted(item.stop - item.at, "byte") .. ")"
        elseif field.kind == "string" then
            words[#words + 1] = field.name .. "=" .. quoted(value)
        else
            words[#words + 1] = field.codes and field.codes[value] or field.name .. "=" .. value
        end
    end
end

function packet_summary(packet)
    local words = { name_of(packet) }
    for _, flag in ipairs(packet.layout and packet.layout.flags or {}) do
        if packet.flags[flag.title] then words[#words + 1] = flag.title end
    end
    append_items(words, packet.items)
    if packet.fault then
        words[#words + 1] = "[Malformed: " .. packet.fault.why .. "]"
    elseif packet.is_incomplete then
        words[#words + 1] = "[Incomplete]"
    end
    return table.concat(words, " ")
end

local function piece_summary(piece)
    return piece.packet and packet_summary(piece.packet) or "Continuation"
end

-- TCP calls twice for a segment that ends one packet and holds others.
local function show_summary(pinfo, pieces)
    local info, text = pinfo.cols.info, listed(pieces, piece_summary)
    pinfo.cols.protocol = "TBus"
    if pinfo.private.tbus_has_summary then
        info:append(", " .. text)
    else
        info:set(text)
    end
    info:fence()
    pinfo.private.tbus_has_summary = "yes"
end
