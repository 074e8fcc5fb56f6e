# The neural lexicalized PCFG, which gives brackets and heads, sized for two cores. Its time grows as the
# fourth power of the length, so it learns from short sentences. From a random start it stays level with
# right-branching, so it begins with the brackets and heads of two models that are induced first.
extends: neural
model:
  kind: neural_lexicalized
  nonterminals: 6
  preterminals: 16
  biases:
    edges: {weight: 0.6}
    branching: {weight: 0.3}
teacher:
  - {extends: neural}
  - extends: dmv_robust
    gives: heads
    # Without these two biases, function words may be heads, as the Penn Treebank has them.
    model: {tags: induced, classes: 30, biases: {closed_class: null, predicates: null}}
    data: {train_max_length: 30}
    training: {epochs: 6}
optimizer: {lr: 0.004}
data:
  dev:
    path: ${PCFG_DATA}/treebank/combined/wsj_{0160..0179}.mrg
    dependencies: ${PCFG_DATA}/dependency_treebank/wsj_{0160..0179}.dp
  test:
    path: ${PCFG_DATA}/treebank/combined/wsj_{0180..0199}.mrg
    dependencies: ${PCFG_DATA}/dependency_treebank/wsj_{0180..0199}.dp
  train_min_length: 3
  train_max_length: 14
training:
  teacher_epochs: 2
  epochs: 1
  batch_size: 16
  batch_cells: 3000
output: runs/neural_lexicalized
