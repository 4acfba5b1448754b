---- Whole numbers ---------------------------------------------------------------------------------
--
-- Lua 5.2 has only doubles and no bit operators. A number that needs more than 53 bits is kept as a
-- string of two parts: its low 32 bits, and the rest with the sign. So arithmetic is exact up to
-- 85 bits, and `==` compares any two numbers.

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

local function is_less(left, right)
    local left_high, left_low = halves(left)
    local right_high, right_low = halves(right)
    return left_high < right_high or left_high == right_high and left_low < right_low
end

-- For a low part that may be negative, or have more than 32 bits.
local function carried(high, low)
    return joined(high + floor(low / HALF), low % HALF)
end

local function sum(left, right)
    local left_high, left_low = halves(left)
    local right_high, right_low = halves(right)
    return carried(left_high + right_high, left_low + right_low)
end

local function difference(left, right)
    local left_high, left_low = halves(left)
    local right_high, right_low = halves(right)
    return carried(left_high - right_high, left_low - right_low)
end

local function product(left, right)
    if is_less(left, 0) then return difference(0, product(difference(0, left), right)) end
    if is_less(right, 0) then return product(right, left) end
    local left_high, left_low = halves(left)
    local right_high, right_low = halves(right)
    -- The product of the low parts is made in two steps, neither of which needs 53 bits.
    local upper, lower = left_low * floor(right_low / 0x10000), left_low * (right_low % 0x10000)
    local high = left_high * 1.0 * rounded(right) + left_low * 1.0 * right_high
    return carried(high + floor(upper / 0x10000), upper % 0x10000 * 0x10000 + lower)
end

-- Rounds down. `right` is above 0. Each step divides the nearest doubles, and leaves less to do.
local function quotient(left, right)
    local result = 0
    while is_less(left, 0) or not is_less(left, right) do
        local step = carried(0, floor(rounded(left) / rounded(right)))
        result, left = sum(result, step), difference(left, product(step, right))
    end
    return result
end

local function remainder(left, right)
    return difference(left, product(quotient(left, right), right))
end

local function shift_left(value, count)
    return product(value, carried(0, 2 ^ count))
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
        for _ = 1, 53 do
            if left >= -1 and left <= 0 and right >= -1 and right <= 0 then break end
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
    if high < -HALF / 2 or high >= HALF then return ("%.0f"):format(rounded(value)) end
    return tostring((high < 0 and Int64 or UInt64).new(low, high))
end
