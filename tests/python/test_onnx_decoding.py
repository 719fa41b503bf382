"""A tiny decoder with a cache, run as the examples run distilgpt2: in a Loop, and with state."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from ferrule._cli import main
from onnx_models import assert_agrees, assert_same, floats, from_text, onnx_runtime, tensor

EXAMPLE = Path(__file__).parents[2] / "examples" / "generate_text.py"
STATE = {"past_keys": "keys", "past_values": "values"}
NO_PAST = dict.fromkeys(STATE, np.zeros((1, 2, 0, 8), np.float32))

STEP = """g (int64[1,new] tokens, float[1,2,seen,8] past_keys, float[1,2,seen,8] past_values)
       => (float[1,1,50] logits, float[1,2,all,8] keys, float[1,2,all,8] values)
  <int64 one = {1}, int64 two = {2}, int64[4] by_head = {1, -1, 6, 8}, int64[3] flat = {1, -1, 16},
   int64[1] second = {1}, int64[1] last = {-1}, int64[1] end = {9999}, float never = {-1e9}> {
  past_shape = Shape(past_keys)
  seen = Gather(past_shape, two)
  shape = Shape(tokens)
  new = Gather(shape, one)
  all = Add(seen, new)
  positions = Range(seen, all, one)
  words = Gather(vocabulary, tokens)
  places = Gather(position_table, positions)
  x = Add(words, places)
  projected = MatMul(x, projection)
  split = Reshape(projected, by_head)
  heads = Transpose<perm = [0, 2, 1, 3]>(split)
  queries, new_keys, new_values = Split<axis = 1, num_outputs = 3>(heads)
  keys = Concat<axis = 2>(past_keys, new_keys)
  values = Concat<axis = 2>(past_values, new_values)
  turned = Transpose<perm = [0, 1, 3, 2]>(keys)
  scores = MatMul(queries, turned)
  zero = Sub(one, one)
  columns = Range(zero, all, one)
  rows = Unsqueeze(positions, second)
  is_future = Greater(columns, rows)
  masked = Where(is_future, never, scores)
  weights = Softmax(masked)
  mixed = MatMul(weights, values)
  by_token = Transpose<perm = [0, 2, 1, 3]>(mixed)
  joined = Reshape(by_token, flat)
  y = Add(x, joined)
  newest = Slice(y, last, end, second)
  logits = MatMul(newest, head) }"""


@pytest.fixture(scope="module")
def step():
    model, random = from_text(STEP), np.random.default_rng(0)
    shapes = {
        "vocabulary": (50, 16),
        "position_table": (64, 16),
        "projection": (16, 48),
        "head": (16, 50),
    }
    for name, shape in shapes.items():
        model.graph.initializer.append(tensor(floats(random, *shape) / 3, np.float32))
        model.graph.initializer[-1].name = name
    return model


@pytest.mark.parametrize("end_token", [-1, 7])
def test_greedy_decoding_in_a_loop(step, end_token):
    model = runpy.run_path(str(EXAMPLE))["greedy_loop"](step, end_token)
    cases = [([3], 1), ([3, 1, 4, 1, 5], 40), ([9, 2], 17)]
    assert_agrees(model, *({"prompt": np.array([p]), "limit": np.array(n)} for p, n in cases))


def test_two_states_on_one_vm(step):
    vm = ferrule.VM(ferrule.compile(ferrule.from_onnx(step, state=STATE)))
    reference, random = onnx_runtime(step), np.random.default_rng(1)
    texts = [(vm.new_state(), dict(NO_PAST)) for _ in range(2)]
    for count in [5, 1, 1, 3, *[1] * 30]:
        for state, past in texts:
            tokens = {"tokens": random.integers(50, size=(1, count))}
            logits, *present = reference(tokens | past)
            past.update(zip(STATE, present, strict=True))
            assert_same(vm.run(tokens, state=state)["logits"], logits)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"past": "keys"}, "there is no input 'past'"),
        ({"past_keys": "present"}, "there is no output 'present'"),
        ({"past_keys": "logits"}, "output 'logits' is .* cannot feed input 'past_keys'"),
        ({"past_keys": "keys", "past_values": "keys"}, "named twice"),
    ],
)
def test_state_that_does_not_fit(step, state, message):
    with pytest.raises(ferrule.ProgramError, match=message):
        ferrule.from_onnx(step, state=state)


def test_state_on_the_command_line(step, tmp_path):
    source, output = str(tmp_path / "step.onnx"), str(tmp_path / "step.fvm")
    onnx.save(step, source)
    assert (
        main(["compile", source, "-o", output, *(f"--state={a}={b}" for a, b in STATE.items())])
        == 0
    )
    assert [each.name for each in ferrule.load(output).inputs] == ["tokens"]
