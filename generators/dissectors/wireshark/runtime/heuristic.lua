---- Other ports -----------------------------------------------------------------------------------

local function begins_with(head, opening)
    for at, values in ipairs(opening) do
        if at > #head or values ~= "" and not values:find(head:sub(at, at), 1, true) then
            return false
        end
    end
    return true
end

proto:register_heuristic("tcp", function(tvb, pinfo, tree)
    for _, opening in ipairs(OPENINGS) do
        local head = tvb:raw(0, math.min(#opening, tvb:len()))
        if begins_with(head, opening) and not read_as_any(tvb:raw(), 0, VARIANTS).fault then
            pinfo.conversation = proto
            dissect(tvb, pinfo, tree) -- a call of `proto.dissector` could not ask for reassembly
            return true
        end
    end
    return false
end)
