# The log-linear constituent-context model on the tags of sentences of up to 40 words.
model:
  kind: loglinear_ccm
  split_epochs: 12  # With too few, the start is rough and training ends in a poor optimum.
optimizer:
  kind: adam
  lr: 0.2
  betas: [0.8, 0.99]
data:
  train: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
  dev: ${PCFG_DATA}/treebank/combined/wsj_{0160..0179}.mrg
  test: ${PCFG_DATA}/treebank/combined/wsj_{0180..0199}.mrg
  cleaning: {remove_punctuation: true, max_length: 40}
training:
  epochs: 8
  batch_size: 1000
  lr_decay: linear
evaluation:
  protocol: klein2004
  likelihood: false  # Every span emits its tags again, so a perplexity would mean nothing.
output: runs/loglinear_ccm
seed: 0
device: cpu
