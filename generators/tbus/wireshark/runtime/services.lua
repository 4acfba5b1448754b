---- Declared payloads -----------------------------------------------------------------------------

-- The topic that its sender wrote, without the prefix of a watcher's copy or of a label.
local function sent_topic(topic)
    return topic:match(WATCHED_TOPIC) or topic:match(LABELLED_TOPIC) or topic
end

local function declaration_of(topic)
    if DECLARED_TOPICS[topic] or topic:find(SYSTEM_TOPIC) then return DECLARED_TOPICS[topic] end
    for _, declared in ipairs(DECLARED_PATTERNS) do
        if topic:find(declared.pattern) then return declared end
    end
end

local HAS_DECLARATIONS = next(PAYLOADS) ~= nil

-- A response has no topic of its own, so `topic` is that of its request.
local function read_declared(data, publish, topic)
    local declared = declaration_of(sent_topic(topic))
    local node = declared and declared[publish.values.response and "response" or "payload"]
    local bytes = publish[#publish]
    if node and bytes.node.name == "payload" then read_payload(data, bytes, node, publish) end
end
