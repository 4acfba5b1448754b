---- Text ------------------------------------------------------------------------------------------

local QUOTED_BYTES = 48

-- The size of the UTF-8 character that begins with `lead`, and the range of its second byte.
local function character_shape(lead)
    if lead < 0xC2 or lead > 0xF4 then
        return nil
    elseif lead < 0xE0 then
        return 2, 0x80, 0xBF
    elseif lead < 0xF0 then
        return 3, lead == 0xE0 and 0xA0 or 0x80, lead == 0xED and 0x9F or 0xBF
    end
    return 4, lead == 0xF0 and 0x90 or 0x80, lead == 0xF4 and 0x8F or 0xBF
end

-- Text that `is_cut` may end inside a character.
local function is_utf8(text, is_cut)
    local _, ascii_bytes = text:find("^[\0-\127]*") -- far quicker than a search for the others
    local at = ascii_bytes < #text and ascii_bytes + 1
    while at do
        local size, low, high = character_shape(text:byte(at))
        if not size then return false end
        for index = at + 1, at + size - 1 do
            local byte = text:byte(index)
            if not byte then return is_cut end
            if byte < low or byte > high then return false end
            low, high = 0x80, 0xBF
        end
        at = text:find("[\128-\255]", at + size)
    end
    return true
end

local function utf8_character(code)
    if code < 0x80 then return string.char(code) end
    local tail, room = "", 0x40 -- each further byte takes one bit from the first
    while code >= room do
        tail = string.char(0x80 + code % 0x40) .. tail
        code, room = floor(code / 0x40), floor(room / 2)
    end
    return string.char(0x100 - 2 * room + code) .. tail
end

local function from_utf16(text, is_cut, little)
    local characters, lead = {}, nil
    for at = 1, #text - 1, 2 do
        local high, low = text:byte(at, at + 1)
        local unit = little and low * 0x100 + high or high * 0x100 + low
        local is_trail = unit >= 0xDC00 and unit < 0xE000
        if is_trail ~= (lead ~= nil) then return nil end
        if unit >= 0xD800 and unit < 0xDC00 then
            lead = unit
        else
            local code = lead and 0x10000 + (lead - 0xD800) * 0x400 + unit - 0xDC00 or unit
            characters[#characters + 1], lead = utf8_character(code), nil
        end
    end
    return (is_cut or not lead and #text % 2 == 0) and table.concat(characters)
end

local function from_utf32(text, is_cut, little)
    local characters = {}
    for at = 1, #text - 3, 4 do
        local a, b, c, d = text:byte(at, at + 3)
        if little then a, b, c, d = d, c, b, a end
        local code = ((a * 0x100 + b) * 0x100 + c) * 0x100 + d
        if code > 0x10FFFF or code >= 0xD800 and code < 0xE000 then return nil end
        characters[#characters + 1] = utf8_character(code)
    end
    return (is_cut or #text % 4 == 0) and table.concat(characters)
end

-- Text that may begin with a byte order mark, and is little-endian without one.
local function marked(convert, little_mark)
    return function(text, is_cut)
        local start = text:sub(1, #little_mark)
        local is_big = start == little_mark:reverse()
        if is_big or start == little_mark then text = text:sub(#start + 1) end
        return convert(text, is_cut, not is_big)
    end
end

-- By encoding. Each gives the text as UTF-8, unless it is not in that encoding.
local AS_UTF8 = {
    ["utf-8"] = function(text, is_cut) return is_utf8(text, is_cut) and text end,
    ["ascii"] = function(text) return not text:find("[\128-\255]") and text end,
    ["latin-1"] = function(text)
        return (text:gsub("[\128-\255]", function(each) return utf8_character(each:byte()) end))
    end,
    ["utf-16-le"] = function(text, is_cut) return from_utf16(text, is_cut, true) end,
    ["utf-16-be"] = function(text, is_cut) return from_utf16(text, is_cut, false) end,
    ["utf-16"] = marked(from_utf16, "\255\254"),
    ["utf-32-le"] = function(text, is_cut) return from_utf32(text, is_cut, true) end,
    ["utf-32-be"] = function(text, is_cut) return from_utf32(text, is_cut, false) end,
    ["utf-32"] = marked(from_utf32, "\255\254\0\0"),
}

-- Wireshark ends a string at NUL, so that "a\0b" would pass for "a". U+2400 stands in for it.
local function without_nul(text)
    if not text:find("\0", 1, true) then return text end
    return (text:gsub("\0", "\226\144\128"))
end

local function escaped(character)
    if character == '"' or character == "\\" then return "\\" .. character end
    return ("\\x%02x"):format(character:byte())
end

-- Short, and on one line.
local function quoted(text)
    local ellipsis = ""
    if #text > QUOTED_BYTES then
        text = text:sub(1, QUOTED_BYTES + 1):gsub("[^\128-\191][\128-\191]*$", "")
        ellipsis = "..."
    end
    return '"' .. text:gsub('[\0-\31\127"\\]', escaped) .. '"' .. ellipsis
end

local function counted(count, noun)
    return ("%.0f %s%s"):format(count, noun, count == 1 and "" or "s")
end
