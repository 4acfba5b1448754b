---- Hooks -----------------------------------------------------------------------------------------
--
-- Code that knows what the packets mean can fill these in.

local hooks = {
    fields = {}, -- more ProtoFields to register
    init = nil, -- function(): a capture is about to be read from its start
    -- function(packet, pinfo): a packet that is not malformed has been shown. It has `layout.name`,
    -- `values` by field name, its subtree in `tree`, and the packets that it holds in `inner`.
    on_packet = nil,
}
