"""Tuples, shapes, lists, unions and other data, as inputs and as results."""

import numpy as np
import pytest

import ferrule
from ferrule import Data, InputError
from onnx_models import counting
from text_programs import compiled, vm_of

TYPES = """
type Tree = Leaf(i64[]) | Node(Tree, Tree)
type Floats = Nil | Cons(f32[?], Floats)
type Stack = Push(Stack, i64[]) | Empty
type Count = Zero | Next(Count)
type Rose = Branch(Roses)
type Roses = NoRoses | MoreRoses(Rose, Roses)
union Maybe = Nothing | Vector(f32[?]) | Matrix(f32[?, 2]) | Many(Floats)
"""


def identity(type_):
    return vm_of(f"{TYPES} fn @main(%v: {type_}) {{ return %v }}")


def leaf(value):
    return Data("Leaf", np.int64(value))


def refusal(vm, *inputs):
    with pytest.raises(InputError) as caught:
        vm(*inputs)
    return str(caught.value)


def test_tuples_and_shapes():
    vm = vm_of("""
        fn @main(%pair: (f32[n], shape[n, ?]), %n: shape[n]) -> (pair, size) {
          %x, %s = unpack(%pair)
          %y = neg(%x)
          %swapped = tuple(%s, %y)
          return %swapped, %s
        }""")
    (shape, negated), size = vm((counting(2), (2, np.int64(7))), (2,))
    assert shape == size == (2, 7)
    assert negated.tolist() == [0, -1]
    assert refusal(vm, (counting(2), (3, 7)), (2,)) == (
        "input 'pair' at [1]: expected shape[n, ?], got shape[3, 7], "
        "but n = 2 (axis 0 of input 'n')"
    )
    assert refusal(vm, (counting(2),), (2,)) == (
        "input 'pair': expected the tuple (float32[n], shape[n, ?]), got a tuple of 1"
    )
    assert "no size may be negative" in refusal(vm, (counting(2), (2, -1)), (2,))
    assert "no size may exceed" in refusal(vm, (counting(2), (2, 10**30)), (2,))
    assert "holds a value of type float" in refusal(vm, (counting(2), (2, 1.5)), (2,))


def test_a_list_reads_as_its_cells_do():
    vm = vm_of(f"""{TYPES}
        fn @main(%xs: Floats, %x: f32[n], %stack: Stack, %i: i64[]) {{
          %longer = Cons(%x, %xs)
          %higher = Push(%stack, %i)
          return %longer, %higher
        }}""")
    floats, stack = vm([counting(1), counting(2)], counting(3), [np.int64(1)], np.int64(2))
    assert [x.size for x in floats] == [3, 1, 2]
    assert stack == [1, 2]
    assert refusal(vm, [counting(1), counting(2, 2)], counting(3), [], np.int64(2)).startswith(
        "input 'xs' at [1]: expected float32[?], got float32[2, 2]"
    )
    assert "expected Floats as a list" in refusal(vm, None, counting(3), [], np.int64(2))


def test_a_union_takes_the_first_variant_that_fits():
    vm = vm_of(f"""{TYPES}
        fn @main(%v: Maybe) {{
          %which = match %v {{
            Nothing {{ return i64(0) }}
            Vector(%a) {{ return i64(1) }}
            Matrix(%b) {{ return i64(2) }}
            Many(%c) {{ return i64(3) }}
          }}
          return %which, %v
        }}""")
    for variant, value in enumerate([None, counting(3), counting(3, 2), [counting(1)]]):
        which, same = vm(value)
        assert which == variant
        np.testing.assert_equal(same, value)
    assert refusal(vm, counting(2, 3)) == (
        "input 'v': expected None or float32[?] or float32[?, 2] or Floats, got float32[2, 3]"
    )


def test_trees_pass_both_ways():
    vm = vm_of(f"""{TYPES}
        fn @main(%t: Tree) -> (mirrored: Tree) {{
          return match %t {{
            Leaf(%w) {{ %n = neg(%w); return Leaf(%n) }}
            Node(%l, %r) {{ %a = @main(%l); %b = @main(%r); return Node(%b, %a) }}
          }}
        }}""")
    mirrored = vm(Data("Node", leaf(1), Data("Node", leaf(2), leaf(3))))
    assert repr(mirrored) == (
        "Data('Node', Data('Node', Data('Leaf', array(-3)), Data('Leaf', array(-2))), "
        "Data('Leaf', array(-1)))"
    )
    assert refusal(vm, Data("Node", leaf(1), Data("Twig"))) == (
        "input 't' at .fields[1]: expected a variant of Tree (Leaf or Node), got 'Twig'"
    )
    assert refusal(vm, Data("Node", leaf(1))) == "input 't': expected 2 fields in Node, got 1"
    assert "expected Tree as a ferrule.Data, got a value of type int" in refusal(vm, 3)


def test_data_may_be_a_million_deep():
    count = Data("Zero")
    for _ in range(1_000_000):
        count = Data("Next", count)
    count = identity("Count")(count)
    assert repr(count).count("Next") < 10
    inner, depth = count, 0
    while inner.variant == "Next":
        inner, depth = inner.fields[0], depth + 1
    assert depth == 1_000_000


def test_a_value_that_contains_itself_is_refused():
    roses = []
    roses.append(Data("Branch", roses))
    message = refusal(identity("Roses"), roses)
    assert message == "input 'v' at [0].fields[0][0]: it contains itself"


def test_arrays_in_results_share_no_memory_at_any_depth():
    vm = vm_of(f"""{TYPES}
        fn @main(%x: f32[n]) {{
          %y = neg(%x)
          %nil = Nil
          %a = Cons(%y, %nil)
          %b = Cons(%x, %a)
          %both = tuple(%a, %b)
          return %both, %b
        }}""")
    x = counting(3)
    (a, b), again = vm(x)
    arrays = [x, *a, *b, *again]
    assert [array[1] for array in arrays] == [1, -1, 1, -1, 1, -1]
    assert len({array.ctypes.data for array in arrays}) == len(arrays)
    assert all(array.flags.writeable and array.flags.c_contiguous for array in arrays)


def test_a_result_that_unfolds_without_end_meets_the_memory_limit():
    doublings = "".join(f"%t{i + 1} = Node(%t{i}, %t{i})\n" for i in range(60))
    vm = vm_of(f"{TYPES} fn @main(%t0: Tree) {{ {doublings} return %t60 }}", memory_limit=1 << 20)
    with pytest.raises(ferrule.ResourceError, match="memory limit"):
        vm(leaf(1))


def test_other_inputs_are_described_by_their_type():
    [info] = compiled(f"{TYPES} fn @main(%v: (shape[?], Tree)) {{ return %v }}").inputs
    assert (info.name, info.dtype, info.shape) == ("v", np.dtype(object), ())
    assert str(info) == "v: (shape[?], Tree)"
