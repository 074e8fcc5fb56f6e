# The product of the dependency and constituent-context models on the tags of WSJ10. As in Klein and Manning
# 2004, it is scored on the sentences that it learns from, whose trees and heads it never sees.
model:
  kind: dmv_ccm
  order: either
optimizer:
  kind: ccm
  constituent: 2
  distituent: 8
  smoothing: 0.1
data:
  train: ${PCFG_DATA}/treebank/combined
  dev: null
  test:
    path: ${PCFG_DATA}/treebank/combined
    dependencies: ${PCFG_DATA}/dependency_treebank
  cleaning: {remove_punctuation: true, max_length: 10}
training:
  epochs: 40
  tolerance: 1.0e-5
evaluation:
  protocol: klein2004
  likelihood: false  # The product is not normalized, so a perplexity would mean nothing.
output: runs/dmv_ccm
seed: 0
device: cpu
