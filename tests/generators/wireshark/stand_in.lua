-- Enough of Wireshark to run the dissector in a plain Lua of any version.
-- Prints the Info column for each line of hex on stdin.

local anything = {}
local function itself() return anything end
setmetatable(anything, { __index = itself, __call = itself })
for name in ("DissectorTable NSTime Pref ProtoExpert ProtoField base expert frametype"):gmatch("%S+") do
    _G[name] = anything
end
set_plugin_info = itself
Dissector = { get = function() return nil end }
Int64 = { new = function(low, high) return ("%d:%d"):format(high, low) end }
UInt64 = Int64

local proto = { prefs = {}, description = "" }
function Proto() return proto end

dofile(arg[1])
proto.init()

local tree = setmetatable({}, { __index = function() return function(self) return self end end })
local number = 0
for line in io.lines() do
    local data = line:gsub("..", function(digits) return string.char(tonumber(digits, 16)) end)
    local function size() return #data end
    local tvb = setmetatable({ len = size, reported_len = size, raw = function() return data end }, {
        __call = function(_, at, length)
            assert(at >= 0 and length >= 0 and at + length <= #data, "range is out of bounds")
            return {}
        end,
    })
    number = number + 1
    proto.dissector(tvb, {
        number = number, rel_ts = 0, can_desegment = 0, src_port = number, dst_port = 0,
        private = {}, cols = { info = { set = function(_, text) print(text) end, fence = itself } },
    }, tree)
end
