# Latent annotations over the barest treebank grammar, parsed coarse-to-fine by max-rule.
extends: mle
model:
  kind: latent
  rounds: 4
  split_epochs: 40
  merge_epochs: 15
  merge_fraction: 0.5
  pruning: 1.0e-3
optimizer:
  kind: em
output: runs/latent
