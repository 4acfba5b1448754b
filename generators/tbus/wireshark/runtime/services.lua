---- Declared payloads -----------------------------------------------------------------------------

-- The topic that its sender wrote, without the prefix of a watcher's copy or of a label.
local function sent_topic(topic)
    return topic:match(WATCHED_TOPIC) or topic:match(LABELLED_TOPIC) or topic
end

-- The entry whose filter takes in the topic, and whether the topic has the wrong number of levels.
local function declaration_of(topic)
    if DECLARED_TOPICS[topic] then return DECLARED_TOPICS[topic] end
    for _, declared in ipairs(DECLARED_FILTERS) do
        local size = #declared.prefix
        if topic:sub(1, size) == declared.prefix then
            return declared, not topic:find(declared.rest, size + 1)
        elseif topic .. LEVEL_SEPARATOR == declared.prefix then -- SUB-9
            return declared, true
        end
    end
end

local HAS_DECLARATIONS = next(PAYLOADS) ~= nil

-- A response has no topic of its own, so `topic` is that of its request.
local function read_declared(data, publish, topic)
    local declared, is_misfit = declaration_of(sent_topic(topic))
    local node = declared and declared[publish.values.response and "response" or "payload"]
    local bytes = publish[#publish]
    if not node or bytes.node.name ~= "payload" then return end
    read_payload(data, bytes, node, publish)
    if is_misfit and not publish.values.response then
        publish[#publish].fault = { why = "topic has the wrong number of levels", at = bytes.at }
    end
end
