---- Hooks -----------------------------------------------------------------------------------------
--
-- Code that knows what the packets mean can fill these in.

local hooks = {
    fields = {}, -- more ProtoFields to register
    init = nil, -- function(): a capture is about to be read from its start
    -- function(packet, pinfo): a packet that is not malformed has been shown. It has `layout.name`,
    -- `values` by the names of their fields, its subtree in `tree`, and any packets in it in `inner`.
    on_packet = nil,
}
