"""What the user asked for, with the flags that only MQTT has."""

from dataclasses import dataclass, field
from pathlib import Path

from tbus.common.errors import CannotDo
from tbus.common.textfile import read_lines
from tbus.conformance.engine.settings import Settings
from tbus.spec.protocols.mqtt.urls import TLS_SCHEME

from .flags import PLAIN_FLAG

_LONGEST_FIELD = 0xFFFF
_LONGEST_PREFIX = 1000


@dataclass(frozen=True)
class Access:
    """What a broker with access rules needs from the suite."""

    user: str | None = None
    password: bytes | None = field(default=None, repr=False)
    allows_plain: bool = False
    topic_prefix: str = ""  # empty, or with a slash at its end
    flags: tuple[str, ...] = ()  # that give the same again

    @classmethod
    def read(
        cls, user: str | None, password_file: Path | None, prefix: str | None, *, allows_plain: bool
    ) -> "Access":
        if password_file and user is None:
            raise CannotDo("--password-file needs --user")
        if user is not None and not (user.isprintable() and len(user.encode()) <= _LONGEST_FIELD):
            raise CannotDo("--user must be printable text of at most 65,535 bytes")
        if prefix and (
            not prefix.isprintable() or len(prefix) > _LONGEST_PREFIX or {"+", "#"} & set(prefix)
        ):
            raise CannotDo("--topic-prefix must be the start of a topic name, without + or #")
        given = {"--user": user, "--password-file": password_file, "--topic-prefix": prefix}
        flags = [word for flag, it in given.items() if it is not None for word in (flag, str(it))]
        return cls(
            user,
            _read_password(password_file) if password_file else None,
            allows_plain,
            prefix.removesuffix("/") + "/" if prefix else "",
            (*flags, *[PLAIN_FLAG] * allows_plain),
        )


def _read_password(path: Path) -> bytes:
    try:
        lines = [line.encode() for line in read_lines(path) if line]
    except ValueError as error:
        raise CannotDo(str(error)) from None
    if len(lines) != 1 or len(lines[0]) > _LONGEST_FIELD:
        raise CannotDo(f"{path} must hold the password on one line, and nothing else")
    return lines[0]


@dataclass(frozen=True, kw_only=True)
class MqttSettings(Settings):
    access: Access = field(default_factory=Access)

    @property
    def url(self) -> str:
        return f"{TLS_SCHEME if self.tls else ''}{self.address}"

    def own_flags(self) -> list[str]:
        return ["--protocol", "mqtt", *self.access.flags]
