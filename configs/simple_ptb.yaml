# The simple PCFG at the size of Liu, Yang, Kim and Tu 2023. neural_ptb.yaml says where the treebank goes.
extends: neural_ptb
model:
  kind: simple
  nonterminals: 4096
  preterminals: 8192
  width: 512
optimizer: {lr: 0.002}
training:
  batch_size: 16
output: runs/simple_ptb
