"""The two functions of a payload, which is a value that takes all the bytes that it is given."""

from tbus.spec.schema.analysis import content, has_value
from tbus.spec.schema.model import Payload, Record
from tbus.spec.schema.names import snake_case

from .classes import annotation
from .decoder import Decoder
from .encoder import Encoder
from .function import Place
from .source import Source


def write_payload(source: Source, payload: Payload) -> None:
    name, type_, declared = snake_case(payload.name), payload.type, annotation(payload.type)
    is_record = isinstance(content(type_), Record)
    place = Place(label="payload", prefix="" if is_record else "payload.")
    source("", "")
    with source.block(f"def decode_{name}(data: bytes) -> {declared}"):
        source("start, end = 0, len(data)")
        decoder = Decoder(source, type_)
        decoder.read(type_, "packet" if has_value(type_) else None, place)
        source.raise_if("at < end", 'left_over("payload", at)')
        result = "packet" if has_value(type_) else "None"
        if has_value(type_) and not is_record:  # to a type checker, `struct` gives Any
            source(f"{(result := decoder.local('result'))}: {declared} = packet")
        decoder.finish(result)
    source("", "")
    with source.block(f"def encode_{name}(packet: {declared}) -> bytes"):
        if is_record:
            error = f'wrong_type(packet, "a {declared}", "payload")'
            source.raise_if(f"not isinstance(packet, {declared})", error)
        encoder = Encoder(source, type_)
        encoder.write(type_, "packet", encoder.out, place)
        source(f"return {encoder.out}")
