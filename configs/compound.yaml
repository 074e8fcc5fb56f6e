# The compound PCFG, sized for two cores. Each sentence has its own word softmax, so the grammar is small.
extends: neural
model:
  kind: compound
  nonterminals: 16
  preterminals: 32
  latent_size: 16
  encoder_width: 64
training:
  epochs: 4
output: runs/compound
