"""The flags of tbus-conform that are about MQTT. It is quick to import."""

from pathlib import Path
from typing import Annotated

from tbus.conformance.engine.command_line import TLS_FLAGS, Takes, flag

PLAIN_FLAG = "--allow-plain-password"
TAKES = Takes(for_servers=(*TLS_FLAGS, "--user", "--password-file", PLAIN_FLAG, "--topic-prefix"))

UserOption = Annotated[str | None, flag("--user", "MQTT: connect with this user name.", "NAME")]
PasswordFileOption = Annotated[
    Path | None, flag("--password-file", "MQTT: connect with the password in it.", "FILE")
]
AllowPlainPasswordOption = Annotated[
    bool, flag(PLAIN_FLAG, "MQTT: send the password to another machine even without TLS.")
]
TopicPrefixOption = Annotated[
    str | None, flag("--topic-prefix", "MQTT: put the suite's topics below this one.", "TOPIC")
]
