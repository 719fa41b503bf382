// A binary Tree-LSTM: each word becomes a state, and each node of the tree joins two states.

type Tree = Leaf(i64[]) | Node(Tree, Tree)

weight $embedding: f32[1000, 300]
weight $leaf: f32[300, 450]       // The input gate, the output gate and the update.
weight $leaf_bias: f32[450]
weight $node: f32[300, 750]       // The same three, then a forget gate for each child.
weight $node_bias: f32[750]

fn @main(%tree: Tree) -> (hidden: f32[150]) {
  %hidden, %cell = @encode(%tree)
  return reshape(%hidden, shape=[150])
}

fn @encode(%tree: Tree) -> (hidden: f32[1, 150], cell: f32[1, 150]) {
  return match %tree {
    Leaf(%word) {
      %x = reshape(gather($embedding, %word, axis=0), shape=[1, 300])
      %gates = add(matmul(%x, $leaf), $leaf_bias)
      %input = slice(%gates, starts=[0, 0], steps=[1, 1], shape=[1, 150])
      %output = slice(%gates, starts=[0, 150], steps=[1, 1], shape=[1, 150])
      %update = slice(%gates, starts=[0, 300], steps=[1, 1], shape=[1, 150])
      %cell = mul(sigmoid(%input), tanh(%update))
      return mul(sigmoid(%output), tanh(%cell)), %cell
    }
    Node(%left, %right) {
      %left_hidden, %left_cell = @encode(%left)
      %right_hidden, %right_cell = @encode(%right)
      %gates = add(matmul(concat(%left_hidden, %right_hidden, axis=1), $node), $node_bias)
      %input = slice(%gates, starts=[0, 0], steps=[1, 1], shape=[1, 150])
      %output = slice(%gates, starts=[0, 150], steps=[1, 1], shape=[1, 150])
      %update = slice(%gates, starts=[0, 300], steps=[1, 1], shape=[1, 150])
      %keep_left = slice(%gates, starts=[0, 450], steps=[1, 1], shape=[1, 150])
      %keep_right = slice(%gates, starts=[0, 600], steps=[1, 1], shape=[1, 150])
      %kept = add(mul(sigmoid(%keep_left), %left_cell), mul(sigmoid(%keep_right), %right_cell))
      %cell = add(mul(sigmoid(%input), tanh(%update)), %kept)
      return mul(sigmoid(%output), tanh(%cell)), %cell
    }
  }
}
