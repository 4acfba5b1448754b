"""The schema, the rules and the trie of Direct."""

from hypothesis import given
from hypothesis import strategies as st

from tbus.codec import compiler
from tbus.codec import direct as wire
from tbus.generators.vectors import vectors
from tbus.spec.protocols.direct.protocol import default
from tbus.spec.protocols.direct.rules import RULES
from tbus.spec.protocols.direct.topics import Topic
from tbus.spec.protocols.direct.trie import Trie
from tbus.spec.rules import Level
from tests.shared_files import CHECKOUT

topics = st.builds(Topic, st.lists(st.sampled_from("ab"), max_size=3).map(tuple), st.booleans())


def test_the_stub_is_current():
    assert (CHECKOUT / "codec/direct.pyi").read_text("utf-8") == compiler.stub_source(default())


def test_construct_agrees_with_the_codec_on_every_valid_vector():
    protocol = default()
    assert [each.tag for each in protocol.schema.messages] == [*range(1, 21)]
    structs = {each.name: each for each in protocol.packets}
    for vector in (each for each in vectors(protocol) if "packet" in each):
        struct, data = structs[vector["packet"]["type"]], bytes.fromhex(vector["hex"])
        assert struct.build(struct.parse(data)) == wire.CODEC.encode(wire.CODEC.decode(data))


def test_each_rule_has_a_source_or_a_reason():
    assert {rule.role for rule in RULES.values()} == {"directory", "node"}
    for rule in RULES.values():
        is_ours = rule.level is Level.SHOULD or rule.has_inferred_part
        assert rule.why if is_ours else "§" in rule.text, rule.id


@given(st.lists(topics), topics)
def test_the_trie_finds_what_overlaps_and_leaves_nothing_behind(entered, asked):
    trie = Trie()
    for number, each in enumerate(entered):
        trie.add(each, number)
    expected = [n for n, each in enumerate(entered) if each.covers(asked) or asked.covers(each)]
    assert sorted(trie.overlapping(asked)) == expected
    for number, each in enumerate(entered):
        trie.remove(each, number)
    assert trie.places == 0
