# The tensor-decomposed PCFG at the size of Yang, Zhao and Tu 2021. neural_ptb.yaml says where the treebank goes.
extends: neural_ptb
model:
  kind: low_rank
  nonterminals: 250
  preterminals: 500
  rank: 500
training:
  curriculum: null
output: runs/low_rank_ptb
