"""Control flow whose types take several guesses to find."""

import numpy as np

from onnx_models import assert_agrees, counting, from_text


def test_a_scan_reads_rows_that_begin_empty():
    model = from_text("""g (int64 n, float[1,2] x) => (y) <float[0,2] none = {}> {
      rows, y = Loop(n, "", none, x) <body = b (int64 i, bool c, a, v) => (c, a2, v2) {
        v2, negated = Scan(v, a) <num_scan_inputs = 1, body = s (w, row) => (w2, r) {
          w2 = Add(w, row)
          r = Neg(row) }>
        a2 = Concat<axis = 0>(a, v2) }> }""")

    def reference(inputs):
        rows, y = [], inputs["x"]
        for _ in range(inputs["n"]):
            y = y + sum(rows)
            rows.append(y)
        return [y]

    runs = [{"n": np.array(n), "x": counting(1, 2)} for n in (0, 1, 4)]
    assert_agrees(model, *runs, reference=reference)


def test_a_value_grows_in_deeply_nested_loops():
    depth, nodes = 10, "out0 = Concat<axis = 0>(in0, x)"
    for k in range(depth):
        nodes = f"""out{k + 1} = Loop(n, "", in{k + 1})
          <body = b (int64 i{k}, bool c{k}, in{k}) => (c{k}, out{k}) {{ {nodes} }}>"""
    model = from_text(
        f"g (int64 n, float[2] x) => (out{depth}) {{ in{depth} = Identity(x) {nodes} }}"
    )
    assert_agrees(
        model,
        *({"n": np.array(n), "x": counting(2)} for n in (0, 1, 2)),
        reference=lambda inputs: [np.tile(inputs["x"], 1 + inputs["n"] ** depth)],
    )


def test_many_branches_in_a_row_differ_in_rank():
    stages = "".join(
        f"""u{k} = If(c) <then_branch = t () => (a{k}) {{ a{k} = Unsqueeze(x{k}, front) }},
                          else_branch = e () => (b{k}) {{ b{k} = Neg(x{k}) }}>
            v{k} = Add(u{k}, u{k})
            x{k + 1} = Reshape(v{k}, flat) """
        for k in range(11)
    )
    model = from_text(f"""g (bool c, float[n] x0) => (x11)
      <int64[1] front = {{0}}, int64[1] flat = {{-1}}> {{ {stages} }}""")
    assert_agrees(
        model,
        *({"c": np.array(c), "x0": counting(3)} for c in (True, False)),
        reference=lambda inputs: [inputs["x0"] * (2 if inputs["c"] else -2) ** 11],
    )
