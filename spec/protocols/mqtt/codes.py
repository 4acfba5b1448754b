"""MQTT's return codes, reason codes and property identifiers."""

from tbus.spec.schema.model import Code, CodeTable


def _table(name: str, doc: str, names: dict[int, str]) -> CodeTable:
    return CodeTable(name, doc, tuple(Code(value, each) for value, each in names.items()))


# fmt: off
CONNECT_RETURN = _table("ConnectReturnCode", "The server's answer to a connection attempt.", {
    0: "Accepted", 1: "UnacceptableProtocolVersion", 2: "IdentifierRejected",
    3: "ServerUnavailable", 4: "BadUserNameOrPassword", 5: "NotAuthorized",
})
SUBSCRIBE_RETURN = _table("SubscribeReturnCode", "The outcome for one topic filter.", {
    0: "GrantedQos0", 1: "GrantedQos1", 2: "GrantedQos2", 0x80: "Failure",
})
REASON = _table("ReasonCode", "The outcome of an operation. From 128 on, it has failed.", {
    0x00: "Success", 0x01: "GrantedQos1", 0x02: "GrantedQos2", 0x04: "DisconnectWithWill",
    0x10: "NoMatchingSubscribers", 0x11: "NoSubscriptionExisted",
    0x18: "ContinueAuthentication", 0x19: "Reauthenticate",
    0x80: "UnspecifiedError", 0x81: "MalformedPacket", 0x82: "ProtocolError",
    0x83: "ImplementationSpecificError", 0x84: "UnsupportedProtocolVersion",
    0x85: "ClientIdentifierNotValid", 0x86: "BadUserNameOrPassword", 0x87: "NotAuthorized",
    0x88: "ServerUnavailable", 0x89: "ServerBusy", 0x8A: "Banned", 0x8B: "ServerShuttingDown",
    0x8C: "BadAuthenticationMethod", 0x8D: "KeepAliveTimeout", 0x8E: "SessionTakenOver",
    0x8F: "TopicFilterInvalid", 0x90: "TopicNameInvalid", 0x91: "PacketIdentifierInUse",
    0x92: "PacketIdentifierNotFound", 0x93: "ReceiveMaximumExceeded", 0x94: "TopicAliasInvalid",
    0x95: "PacketTooLarge", 0x96: "MessageRateTooHigh", 0x97: "QuotaExceeded",
    0x98: "AdministrativeAction", 0x99: "PayloadFormatInvalid", 0x9A: "RetainNotSupported",
    0x9B: "QosNotSupported", 0x9C: "UseAnotherServer", 0x9D: "ServerMoved",
    0x9E: "SharedSubscriptionsNotSupported", 0x9F: "ConnectionRateExceeded",
    0xA0: "MaximumConnectTime", 0xA1: "SubscriptionIdentifiersNotSupported",
    0xA2: "WildcardSubscriptionsNotSupported",
})
PROPERTY_ID = _table("PropertyId", "Says what a property means, and the type of its value.", {
    0x01: "PayloadFormatIndicator", 0x02: "MessageExpiryInterval", 0x03: "ContentType",
    0x08: "ResponseTopic", 0x09: "CorrelationData", 0x0B: "SubscriptionIdentifier",
    0x11: "SessionExpiryInterval", 0x12: "AssignedClientIdentifier", 0x13: "ServerKeepAlive",
    0x15: "AuthenticationMethod", 0x16: "AuthenticationData", 0x17: "RequestProblemInformation",
    0x18: "WillDelayInterval", 0x19: "RequestResponseInformation", 0x1A: "ResponseInformation",
    0x1C: "ServerReference", 0x1F: "ReasonString", 0x21: "ReceiveMaximum",
    0x22: "TopicAliasMaximum", 0x23: "TopicAlias", 0x24: "MaximumQos", 0x25: "RetainAvailable",
    0x26: "UserProperty", 0x27: "MaximumPacketSize", 0x28: "WildcardSubscriptionAvailable",
    0x29: "SubscriptionIdentifierAvailable", 0x2A: "SharedSubscriptionAvailable",
})
# fmt: on
