---- Hooks -----------------------------------------------------------------------------------------
--
-- Code that knows what the packets mean can fill these in.

local hooks = {
    fields = {}, -- more ProtoFields to register
    init = nil, -- function(): a capture is about to be read from its start
    -- function(packet, pinfo, data): a packet that is not malformed is about to be shown. It has
    -- `layout.name`, `values` by field name, and the packets that it holds in `inner`. The hook may
    -- add items to it: with `read_payload`, or for a node of the kind "note", which has a `field`.
    on_packet = nil,
}
