# The tensor-decomposed PCFG, sized for two cores.
extends: neural
model:
  kind: low_rank
  nonterminals: 64
  preterminals: 128
  rank: 64
output: runs/low_rank
