---- The plugin ------------------------------------------------------------------------------------

local function values_of(...)
    local values = {}
    for _, group in ipairs({ ... }) do
        for _, value in pairs(group) do
            values[#values + 1] = value
        end
    end
    return values
end

tbus.fields = values_of(FIELDS, CODE_NAME_FIELDS, LINK_FIELDS, { CONTINUATION })
tbus.experts = values_of(EXPERTS)

tbus.prefs.port = Pref.range("TCP ports", tostring(DEFAULT_PORT),
    "The ports of brokers, such as 6000,6010-6019.", 0xFFFF)
tbus.prefs.max_packet = Pref.uint("Largest packet to reassemble", 16 * 1024 * 1024,
    "A packet that announces more bytes is shown as incomplete, and not waited for.")
