# Inside-outside EM (Lari and Young 1990) on the tags of WSJ10. It is known to lose to right-branching.
model:
  kind: pcfg
  nonterminals: 10
  preterminals: 20
  input: tags
optimizer:
  kind: em
data:
  train: ${PCFG_DATA}/treebank/combined
  dev: null
  test: ${PCFG_DATA}/treebank/combined  # Induction is scored on the text that it learned from.
  cleaning: {remove_punctuation: true, max_length: 10}
training:
  epochs: 200
  tolerance: 1.0e-5
  restarts: 3
evaluation:
  protocol: klein2004
output: runs/em
seed: 0
device: cpu
