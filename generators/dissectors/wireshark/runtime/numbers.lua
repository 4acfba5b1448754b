---- Whole numbers ---------------------------------------------------------------------------------
--
-- Lua 5.2 has only doubles and no bit operators. A number that needs more than 53 bits is kept as a
-- string of its high and low 32 bits, so that it is shown, compared and masked exactly. Arithmetic
-- takes the nearest double.

local floor = math.floor
local HALF = 0x100000000

local function joined(high, low)
    if high >= -0x200000 and high < 0x200000 then return high * HALF + low end
    return ("%.0f %.0f"):format(high, low)
end

local function halves(value)
    if type(value) == "number" then return floor(value / HALF), value % HALF end
    local high, low = value:match("(%S+) (%S+)")
    return tonumber(high), tonumber(low)
end

local function rounded(value)
    if type(value) == "number" then return value end
    local high, low = halves(value)
    return high * 2 ^ 32 + low
end

local function shift_right(value, count)
    local high, low = halves(value)
    if count >= 32 then return floor(high / 2 ^ (count - 32)) end
    local unit = 2 ^ count
    return joined(floor(high / unit), floor(high % unit * (HALF / unit)) + floor(low / unit))
end

-- A bit operator. `is_set` gives a bit of the result, by how many of the two operands have it.
local function bit_operator(is_set)
    local function combined(left, right)
        local result, weight = 0, 1
        for _ = 1, 33 do
            if is_set[left % 2 + right % 2] then result = result + weight end
            left, right, weight = floor(left / 2), floor(right / 2), weight * 2
        end
        return is_set[left % 2 + right % 2] and result - weight or result -- the sign
    end
    return function(left, right)
        local left_high, left_low = halves(left)
        local right_high, right_low = halves(right)
        return joined(combined(left_high, right_high), combined(left_low, right_low))
    end
end

local bit_and = bit_operator({ false, true })
local bit_or = bit_operator({ true, true })
local bit_xor = bit_operator({ true, false })

-- The value of `width` bits in two's complement.
local function as_signed(value, width)
    if width <= 32 then return value < 2 ^ (width - 1) and value or floor(value - 2 ^ width) end
    local high, low = halves(value)
    return joined(as_signed(high, width - 32), low)
end

local function decimal(value)
    if type(value) == "number" then return ("%.0f"):format(value) end
    local high, low = halves(value)
    return tostring((high < 0 and Int64 or UInt64).new(low, high))
end
