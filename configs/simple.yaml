# The simple PCFG, whose children are independent given their parent, sized for two cores.
extends: neural
model:
  kind: simple
  nonterminals: 64
  preterminals: 128
optimizer: {lr: 0.015}
output: runs/simple
