"""What a check file says, given some calls."""

from pathlib import Path

import pytest
import torch

from verify.plugin.record.values import source_of as text_of
from verify.plugin.record.values import values_of
from verify.record import folder
from verify.record.arguments import NotUnderstood
from verify.record.calls import Argument, Call, Callee, Comparison, Import, Template, Tensor
from verify.record.drafts import draft_of, groups_of
from verify.record.source import source_of

WHERE = Import("lib", "f", "")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def call(comparison=None, **arguments):
    def described(x):
        if not torch.is_tensor(x):
            return text_of(x)
        return Tensor(tuple(x.shape), str(x.dtype).removeprefix("torch."), True, values_of(x))

    passed = {name: Argument(described(value), None, name) for name, value in arguments.items()}
    return Call(Callee(WHERE), passed, comparison=comparison)


def tensors(*calls):
    return draft_of(calls, None).forms[0].tensors


def shaped(**shapes):
    return call(**{name: torch.randn(shape) * 3 for name, shape in shapes.items()})


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([{"a": (9, 7), "b": (7, 9)}], ["m n", "n m"]),
        ([{"a": (9, 9), "b": (9, 9)}, {"a": (5, 7), "b": (7, 11)}], ["m n", "n k"]),
        ([{"a": (9,), "b": (10,)}, {"a": (20,), "b": (21,)}], ["m", "m+1"]),
        ([{"a": (7, 10), "b": (7, 20)}], ["m n", "m 2*n"]),
        ([{"q": (7, 6, 9), "k": (7, 3, 9)}, {"q": (7, 20, 9), "k": (7, 5, 9)}], ["m n*k a", "m k a"]),
        ([{"a": (5, 7, 11), "b": (35,)}], ["m n k", "m*n"]),
        ([{"a": (130,), "s": (2,)}, {"a": (1000,), "s": (8,)}], ["m", "m/128"]),
        ([{"up": (62, 9), "down": (9, 31)}], ["2*m n", "n m"]),
        ([{"x": (1000,), "chunks": (11, 97)}], ["m", "m/97 k"]),
        ([{"a": (9, 2, 1)}], ["m 2 1"]),
    ],
)
def test_axes_are_tied_as_all_the_calls_show(calls, expected):
    assert [text.strip('"') for text in tensors(*(shaped(**each) for each in calls)).values()] == expected


def test_an_int_follows_the_axis_that_it_varies_with_and_pins_one_that_it_only_equals():
    x, longer = torch.randn(5, 64) * 3, torch.randn(7, 96) * 3
    assert tensors(call(x=x, width=64), call(x=longer, width=96))["width"] == 'verify.size_of("n")'
    assert draft_of([call(x=x, chunk=64)], None).ranges["n"].max == 64
    assert draft_of([call(x=x, group=32), call(x=longer, group=32)], None).ranges["n"].multiple_of == 32


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda x: -x.abs(), 'verify.tensor("m n", high=0)'),
        (torch.sigmoid, 'verify.tensor("m n", low=0, high=1.0)'),
        (lambda x: x[:1, :7].abs(), '"1 m"'),  # too few to show a sign
        (lambda x: torch.nn.functional.normalize(x, dim=-1), 'verify.patterned("m n", "of unit rows")'),
        (lambda x: x.log_softmax(-1), 'verify.patterned("m n", "of log-probabilities")'),
        (lambda x: x.tile(2), 'verify.patterned("m n", "of equal halves")'),
    ],
)
def test_values_keep_their_sign_and_structure(make, expected):
    assert tensors(call(x=make(torch.randn(9, 14) * 2)))["x"] == expected


def test_integers_are_known_by_their_values_and_not_by_their_names():
    found = tensors(
        call(
            x=torch.randn(50, 7),
            a=torch.tensor([0, 7, 30, 50]),
            b=torch.randperm(41)[:39].view(3, 13),
            c=torch.randn(41, 7),
            d=23,
        )
    )
    assert found["a"] == 'verify.offsets("k+1", total="m", dtype="int64", min_length=1)'
    assert found["b"] == 'verify.indices("k a", below="b", unique=True, dtype="int64")'
    assert found["d"] == 'verify.longest("a")'


def test_labels_keep_their_ignored_index():
    labels = torch.randint(23, (300,)).index_fill(0, torch.tensor([4, 9]), -100)
    assert (
        tensors(call(x=torch.randn(300, 23), y=labels))["y"]
        == 'verify.indices("m", below="n", also=[-100], dtype="int64")'
    )


def test_indices_whose_axis_is_in_doubt_stay_below_every_such_axis():
    draft = draft_of([call(a=torch.randn(41), b=torch.randn(43), at=torch.tensor([30, 2, 17, 5, 11]))], None)
    assert 'below="31"' in draft.forms[0].tensors["at"] and draft.ranges["m"].min == draft.ranges["n"].min == 31


def test_integers_that_were_never_computed_are_not_guessed():
    unknown = Argument(Tensor((5,), "int64", False, None), None, "at")
    with pytest.raises(NotUnderstood, match="values of at"):
        draft_of([Call(Callee(WHERE), {"at": unknown})], None)


def test_options_are_combined_only_as_they_were_seen():
    x = torch.randn(9)
    rows = [("llama", 0.0, True), ("llama", 0.0, False), ("gemma", 1.0, True), ("gemma", 1.0, False)]
    forms = draft_of([call(x=x, mode=mode, offset=offset, fast=fast) for mode, offset, fast in rows], None).forms
    assert [(each.options["mode"], each.options["offset"], each.options["fast"]) for each in forms] == [
        (('"llama"',), ("0.0",), ("True", "False")),
        (('"gemma"',), ("1.0",), ("True", "False")),
    ]


def test_a_reference_is_not_stretched_to_arguments_that_it_never_met():
    x, compared = torch.randn(9), Comparison("g", Template("result = g(x)\nreturn result"), ("result",))
    groups = groups_of([call(compared, x=x, causal=False), call(x=x[:5], causal=False), call(x=x, causal=True)])
    assert [(comparison, len(calls)) for comparison, calls in groups] == [(compared, 2), (None, 1)]
    assert [each for each, _ in groups_of([call(compared, x=x), call(x=x.half())])] == [compared, None]


def test_text_stays_text(tmp_path):
    mode = "a\"b'\n{c}"
    source = source_of(draft_of([call(x=torch.randn(9), mode=mode)], None), tmp_path)
    scope = {}
    exec(source.replace("from lib import f", ""), scope)
    assert scope["calls"][0]["mode"].values == (mode,)


def test_only_a_file_as_it_was_written_is_written_again(tmp_path):
    folder.write(path := tmp_path / "f.py", "# lib.f, from 1 call.\n")
    assert folder.is_ours_to_write(path) and folder.is_ours_to_write(tmp_path / "g.py")
    assert folder.name_for(Import("other.ops", "f", ""), "", tmp_path, (), ()) == tmp_path / "ops_f.py"
    path.write_text(path.read_text() + "# mine\n")
    assert not folder.is_ours_to_write(path) and folder.name_for(WHERE, "", tmp_path, (), ()) == path
    assert folder.name_for(Import("lib", "random", ""), "", tmp_path, (), ()) == Path(tmp_path, "check_random.py")


def test_what_holds_only_where_an_optional_tensor_is_passed():
    """With offsets the batch is 1, and there is a state for each segment. Without, there is one for each row."""

    def sequences(batch, length, offsets=None):
        states = len(offsets) - 1 if offsets else batch
        x, state = torch.randn(batch, length, 7) * 3, torch.randn(states, 9, 7) * 3
        return call(x=x, state=state, offsets=offsets and torch.tensor(offsets))

    calls = [sequences(2, 11), sequences(5, 13), sequences(1, 50, [0, 9, 50]), sequences(1, 60, [0, 5, 30, 60])]
    plain, ragged = (form.tensors for form in draft_of(calls, None).forms)
    assert (plain["x"], plain["state"]) == ('"m n k"', '"m b k"')
    assert (ragged["x"], ragged["state"], ragged["offsets"][:20]) == ('"1 n k"', '"a b k"', 'verify.offsets("a+1"')


def test_a_switch_may_change_what_a_tensor_holds():
    x = torch.randn(9, 14) * 3
    forms = draft_of([call(g=-x.abs(), is_raw=False), call(g=x, is_raw=True)], None).forms
    assert [form.tensors["g"] for form in forms] == ['verify.tensor("m n", high=0)', '"m n"']


def test_a_width_that_an_int_settles_stays_as_it_was_seen():
    calls = [call(x=torch.randn(n) * 3, window=torch.randn(2 * pad + 1) * 3, pad=pad) for n, pad in [(53, 2), (191, 3)]]
    forms = draft_of(calls, None).forms
    assert [(form.tensors["x"], form.options) for form in forms] == [('"m"', {"pad": ("2",)}), ('"m"', {"pad": ("3",)})]
    assert [form.tensors["window"] for form in forms] == ['"5"', '"7"']


def test_chunks_are_counted_where_their_size_differs_between_calls():
    calls = [shaped(x=(n,), chunks=(-(-n // size), size)) for n, size in [(700, 64), (900, 128), (1100, 64)]]
    assert [form.tensors["chunks"] for form in draft_of(calls, None).forms] == ['"m/64 64"', '"m/128 128"']


def test_axes_that_only_another_way_of_calling_tells_apart_stay_tied():
    plain = [shaped(x=(rows, 40), state=(rows, 40)) for rows in (5, 7)]
    packed = shaped(x=(1, 40), state=(9, 40), weights=(40,))
    assert [form.tensors["state"] == form.tensors["x"] for form in draft_of([*plain, packed], None).forms] == [
        True,
        False,
    ]


def test_axes_of_one_tensor_are_not_tied_by_chance():
    assert tensors(shaped(x=(1, 63, 1, 60)), shaped(x=(2, 500, 4, 66)))["x"] == '"m n k a"'


def test_offsets_that_cannot_be_described_are_not_drawn_as_indices():
    offsets, x = torch.tensor([0, 14, 31]), torch.randn(31, 8)
    with pytest.raises(NotUnderstood, match="ends at the size of no axis"):
        tensors(call(x=torch.randn(2, 50, 8), offsets=offsets))
    with pytest.raises(NotUnderstood, match="a list of sizes may follow"):
        tensors(call(x=x, offsets=offsets, padded=(2, 17, 8)))


def test_a_shape_that_is_passed_settles_the_axes_that_it_names():
    calls = [call(x=torch.randn(m, n) * 3, shape=(n,)) for m, n in [(7, 40), (9, 56)]]
    assert [form.tensors["x"] for form in draft_of(calls, None).forms] == ['"m 40"', '"m 56"']
