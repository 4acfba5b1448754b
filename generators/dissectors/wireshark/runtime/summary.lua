---- The Info column -------------------------------------------------------------------------------

local MOST_SUMMARIES = 5

local function listed(things, summarize)
    if #things == 1 then return summarize(things[1]) end
    local parts = {}
    for index = 1, math.min(#things, MOST_SUMMARIES) do
        parts[index] = summarize(things[index])
    end
    if #things > #parts then parts[#parts + 1] = ("and %d more"):format(#things - #parts) end
    return table.concat(parts, ", ")
end

local append_items, packet_summary

local function value_summary(item)
    local node, value = item.node, item.value
    local kind = node.kind
    if kind == "text" then
        return quoted(value)
    elseif kind == "int" or kind == "varint" then
        return node.codes and node.codes[value] or decimal(value)
    elseif kind == "bytes" then
        return "(" .. counted(item.stop - item.at, "byte") .. ")"
    elseif kind == "float" then
        return ("%g"):format(value)
    elseif kind == "bool" then
        return tostring(value)
    elseif kind == "message" then
        return packet_summary(item)
    elseif kind == "list" then
        return (node.field and "{%s}" or "[%s]"):format(listed(item, value_summary))
    end
    return "{" .. table.concat(append_items({}, item), " ") .. "}"
end

-- A flag that is set, a code, a size and a list of packets need no name before them.
function append_items(words, items)
    for index = 1, #items do
        local item = items[index]
        local node = item.node
        local kind = node.kind
        if kind == "group" or kind == "sized" then
            append_items(words, item)
        elseif kind == "payload" then
            append_items(words, item)
            if item.fault then words[#words + 1] = "[Bad payload: " .. item.fault.why .. "]" end
        elseif kind == "message" then
            words[#words + 1] = "{" .. packet_summary(item) .. "}"
        elseif kind == "bool" then
            if item.value and node.name then words[#words + 1] = node.title end
        elseif node.name then
            local is_bare = kind == "bytes" or kind == "list" and node.field
                or node.codes and node.codes[item.value]
            words[#words + 1] = (is_bare and "" or node.name .. "=") .. value_summary(item)
        end
    end
    return words
end

function packet_summary(packet)
    local words = append_items({ name_of(packet) }, packet)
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

-- The key in `pinfo.private` which tells a dissector that the column already has packets in it.
local function summary_mark(protocol_name)
    return protocol_name .. "_has_summary"
end

-- TCP calls twice for a segment that ends one packet and holds others.
local function show_summary(pinfo, pieces)
    local columns = pinfo.cols
    local info = columns.info
    columns.protocol = TITLE
    if tostring(info) == "(info)" then return end -- nobody has asked for this column
    local private, mark, text = pinfo.private, summary_mark(NAME), listed(pieces, piece_summary)
    if private[mark] then
        info:append(", " .. text)
    else
        info:set(text)
    end
    info:fence()
    private[mark] = "yes"
end
