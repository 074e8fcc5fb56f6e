# The plain treebank PCFG: relative frequencies of the treebank's own rules, parsing from words.
model:
  kind: treebank
optimizer:
  kind: mle
data:
  train: ${PCFG_DATA}/treebank/combined/wsj_{0001..0159}.mrg
  dev: ${PCFG_DATA}/treebank/combined/wsj_{0160..0179}.mrg
  test: ${PCFG_DATA}/treebank/combined/wsj_{0180..0199}.mrg
evaluation:
  protocol: labelled
output: runs/mle
seed: 0
device: cpu
