---- The protocol's name ---------------------------------------------------------------------------
--
-- No two protocols may share a name or a description. Which ones are taken depends on the version
-- of Wireshark and on its plugins, so the name is settled here, when the file is loaded.

-- Wireshark does not refuse these names, or a single letter, but it then aborts, cannot filter by
-- them, or mixes our preferences with others. They are the words of the filter language, groups of
-- preferences, and the titles under which protocols with another filter name keep theirs.
local RESERVED_NAMES = [[
    all all_eq all_ne and any any_eq any_ne bitand bitwise_and contains eq false ge gt in inf
    infinity le lt matches nan ne not or true xor
    capture console extcap gui nameres print protocols statistics
    alljoyn bazaar ethernet ipv4 kingfisher lwmesh osmotrxc osmotrxd roondisco smbdirect
    soulseek teamspeak2 wireguard zigbee
]]

local function new_protocol(name, description)
    if #name < 2 or RESERVED_NAMES:find("%s" .. name .. "%s") then return nil end
    if Dissector.get(name) then return nil end
    -- Proto overlooks some names that filters have. A field of another type cannot take them.
    if not pcall(ProtoField.float, name, name) then return nil end
    local is_made, made = pcall(Proto, name, description)
    return is_made and made
end

local NAME = WANTED_NAME
local proto = new_protocol(NAME, DESCRIPTION)
    or new_protocol(NAME, ("%s (%s)"):format(DESCRIPTION, NAME))
if not proto then
    NAME = WANTED_NAME .. "_lua"
    proto = Proto(NAME, ("%s (%s)"):format(DESCRIPTION, NAME))
    local notice = 'Wireshark reserves the name "%s", so the filters of %s.lua begin with "%s".\n'
    io.stderr:write(notice:format(WANTED_NAME, WANTED_NAME, NAME))
end
