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
