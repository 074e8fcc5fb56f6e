# The constituent-context model on the tags of WSJ10. As in Klein and Manning 2004, it is scored on the
# sentences that it learns from, whose trees it never sees.
model:
  kind: ccm
optimizer:
  kind: ccm
  constituent: 2
  distituent: 8
data:
  train: ${PCFG_DATA}/treebank/combined
  dev: null
  test: ${PCFG_DATA}/treebank/combined
  cleaning: {remove_punctuation: true, max_length: 10}
training:
  epochs: 40
  tolerance: 1.0e-5
evaluation:
  protocol: klein2004
  likelihood: false  # Every span emits its tags again, so a perplexity would mean nothing.
output: runs/ccm
seed: 0
device: cpu
